"""The config: its keys and limits, and how it is read from YAML and overrides."""
