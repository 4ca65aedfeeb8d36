"""The entry point of `python -m agriuq`."""

from agriuq.cli import main

main()
