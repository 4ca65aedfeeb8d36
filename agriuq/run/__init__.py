"""The saved run: its manifest, its weights, its data and its bundled backbone."""
