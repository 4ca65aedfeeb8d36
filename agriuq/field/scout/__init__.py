"""`agriuq scout`: active learning, which chooses places to visit or photos to label next."""
