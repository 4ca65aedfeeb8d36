"""The model families, and the base class that all of them implement."""
