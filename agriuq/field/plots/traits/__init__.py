"""The traits of a season, which are read from each plot's growth curve."""
