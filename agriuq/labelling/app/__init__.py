"""The local web page of `agriuq label`: its server, its map tiles and its state."""
