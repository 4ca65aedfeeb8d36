"""Post-hoc calibrators that an evaluation compares. No map is made with them."""
