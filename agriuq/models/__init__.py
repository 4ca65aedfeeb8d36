"""The model families, and the contract that all of them keep."""
