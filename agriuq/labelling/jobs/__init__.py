"""The jobs of the page of `agriuq label`: the maps, the plot table, spraying and scouting."""
