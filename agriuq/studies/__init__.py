"""Commands that string training, evaluation and reports together."""
