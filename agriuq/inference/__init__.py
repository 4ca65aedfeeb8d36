"""From a saved run to predictions."""
