"""A class's name, and the colour that it has in every output."""

import colorsys
from dataclasses import dataclass

from agriuq.config.schema import Colour

# Brown for the background, then Okabe and Ito's colours, which colour-blind readers tell apart.
_PALETTE = ("5c4b3c", "009e73", "e69f00", "56b4e9", "cc79a7", "f0e442", "0072b2", "d55e00")


@dataclass(frozen=True)
class Class:
    """A class that the model predicts, with its name and its RGB colour."""

    name: str
    colour: Colour

    @property
    def hex(self) -> str:
        """The colour as `#rrggbb`."""
        return f"#{bytes(self.colour).hex()}"


def default_colour(index: int) -> Colour:
    """Return the RGB colour for the class at this index, where the data gives it none."""
    if index < len(_PALETTE):
        red, green, blue = bytes.fromhex(_PALETTE[index])
    else:
        hue = index * 0.618 % 1  # Steps of the golden ratio keep successive hues far apart.
        red, green, blue = (round(255 * x) for x in colorsys.hsv_to_rgb(hue, 0.6, 0.9))
    return red, green, blue
