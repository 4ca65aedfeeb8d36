"""`agriuq check`: finding every problem in a dataset, such as data leakage."""
