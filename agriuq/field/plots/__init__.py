"""`agriuq plots`: canopy cover for each plot of a trial, with a conformal interval."""
