"""`agriuq spray`: a prescription map for spot spraying, with a bounded miss rate."""
