"""Points as labels: a click on each plant, alone or beside masks and polygons."""
