"""A paper's experiment from one file: its settings and seeds, what it needs, and its stand-in."""
