"""`agriuq robustness`: scoring a run under synthetic distribution shifts."""
