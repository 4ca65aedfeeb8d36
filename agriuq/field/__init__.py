"""From a mosaic's maps to decisions: cover by plot, cells to spray and places to visit."""
