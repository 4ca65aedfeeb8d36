"""`agriuq plots`: canopy cover, stand counts and indices for each plot, with intervals."""
