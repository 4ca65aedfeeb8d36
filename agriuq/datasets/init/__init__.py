"""`agriuq init`: recognising a dataset and writing a config for it."""
