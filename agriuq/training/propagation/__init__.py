"""Label propagation: spreading a few strokes over the ground that nobody has painted."""
