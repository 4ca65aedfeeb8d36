"""`agriuq layout`: the plots of a trial from its four corners, joined with a field book."""
