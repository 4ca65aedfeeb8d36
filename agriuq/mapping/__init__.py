"""From photos and mosaics to map files."""
