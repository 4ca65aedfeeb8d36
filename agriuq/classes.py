"""A class's name, and the colour that it has in every output."""

import colorsys
from dataclasses import dataclass

from agriuq.config.schema import Colour

# Earth for the background, then Okabe and Ito's colours, which colour-blind readers tell apart.
_PALETTE = ("5c4b3c", "009e73", "e69f00", "56b4e9", "cc79a7", "f0e442", "0072b2", "d55e00")


@dataclass(frozen=True)
class Class:
    name: str
    colour: Colour

    @property
    def hex(self) -> str:
        return f"#{bytes(self.colour).hex()}"


def default_colour(index: int) -> Colour:
    if index < len(_PALETTE):
        red, green, blue = bytes.fromhex(_PALETTE[index])
    else:
        red, green, blue = (
            round(255 * x) for x in colorsys.hsv_to_rgb(index * 0.618 % 1, 0.6, 0.9)
        )
    return red, green, blue
