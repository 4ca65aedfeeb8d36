"""From an orthomosaic's maps to canopy cover by plot, cells to spray and places to visit."""
