"""The canopy height and volume of `--height`, from a surface model and the ground under it."""
