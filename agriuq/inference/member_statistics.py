"""Temperature scaling."""

from agriuq.models.heads import apply_temperature as apply_temperature
