"""A regular package, so that it wins over the `tests` that ppi-python installs."""
