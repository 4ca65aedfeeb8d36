"""`agriuq.adapt`: the methods on any torch module, for a training loop of the user's own."""
