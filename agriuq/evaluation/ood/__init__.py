"""`agriuq ood`: scoring how well a run detects out-of-distribution (OOD) input."""
