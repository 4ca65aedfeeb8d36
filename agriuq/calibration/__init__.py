"""Everything that is fitted after training, with the weights left as they are."""
