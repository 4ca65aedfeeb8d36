"""`agriuq scout`: choosing the places to visit, or the photos to label next."""
