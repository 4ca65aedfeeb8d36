"""`agriuq compare` and `agriuq sweep`: putting several runs side by side."""
