"""The draft: soil and plant from a vegetation index, with the doubtful pixels left out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from agriuq.config.schema import DataConfig, VegetationIndex
from agriuq.datasets.base import Labels, Sample
from agriuq.errors import UserError
from agriuq.geo.band_roles import NAME_THE_BANDS, BandRoles
from agriuq.geo.bands import RGB, described_colours
from agriuq.geo.images import open_image, open_raster
from agriuq.geo.source import Valid
from agriuq.geo.vegetation import INDICES, Greenness, NoSplitError, find_doubtful_range
from agriuq.geo.white_balance import find_green_gain, with_gains
from agriuq.progress import track
from agriuq.uncertainty import Floats

_INDEX_NAMES = {"exg": "excess green", "ndvi": "NDVI"}
_MEASURED_BLOCKS = 48


class NoDraftError(UserError):
    """The error for a field that a vegetation index does not divide into soil and plants."""


@dataclass(frozen=True)
class Draft:
    """A vegetation index with its thresholds, which labels any block on demand."""

    index: VegetationIndex
    bands: Sequence[int] | None
    """The numbers, from 1, of red, green and blue, or for NDVI of red and near infrared."""
    doubtful: tuple[float, float] = (0, 0)
    green_gain: float = 1
    """The gain on the green band that corrects the white balance, for excess green."""

    @classmethod
    def of(cls, config: DataConfig, blocks: Sequence[Sample]) -> "Draft":
        """Return the config's draft. What the config leaves open is measured on the blocks."""
        index, bands = config.draft, config.draft_bands
        if not bands:
            index, bands = _choose_bands(blocks[0], config)
        draft = cls(index or ("ndvi" if len(bands or ()) == 2 else "exg"), bands)
        if bands and len(bands) != len(INDICES[draft.index].roles):
            raise UserError(
                f"data.draft_bands has {len(bands)} bands. Give red, green and blue for exg, and "
                "red and near infrared for ndvi."
            )
        if draft.index == "exg":
            draft = replace(draft, green_gain=config.draft_gain or 1)
        if config.draft_range:
            return replace(draft, doubtful=config.draft_range)
        measured = blocks[:_MEASURED_BLOCKS]
        if draft.index == "exg" and not config.draft_gain:
            draft = replace(draft, green_gain=find_green_gain(map(draft._read_bands, measured)))
        return replace(draft, doubtful=draft._measure(measured))

    def as_keys(self) -> dict[str, object]:
        """Return the keys of the `data` section that give this draft."""
        bands = {"draft_bands": list(self.bands)} if self.bands else {}
        gain = {"draft_gain": self.green_gain} if self.green_gain != 1 else {}
        return {"draft": self.index, **bands, **gain, "draft_range": list(self.doubtful)}

    def read(self, block: Sample) -> Labels:
        """Return a block's draft `(height, width)`: soil is 0, and plant is 1."""
        return self.greenness(block).labels(self.doubtful)

    def without_doubt(self) -> "Draft":
        """Return the draft with one threshold, in the middle of its doubtful range."""
        middle = sum(self.doubtful) / 2
        return replace(self, doubtful=(middle, middle))

    def greenness(self, block: Sample) -> Greenness:
        """Return the vegetation index over a block."""
        bands, valid = self._read_bands(block)
        return Greenness.of(self.index, with_gains(bands, (1, self.green_gain, 1)), valid)

    def _read_bands(self, block: Sample) -> tuple[Floats, Valid]:
        assert block.window
        if self.index == "exg":
            with open_image(block.image, self.bands, nodata=block.nodata) as source:
                pixels, valid = source.read(block.window)
                return source.scaled(pixels), valid
        with open_raster(block.image, block.nodata) as raster:
            raster.use([number - 1 for number in self.bands or ()])
            pixels, valid = raster.read(block.window)
            return pixels.astype(np.float32), valid

    def _measure(self, blocks: Sequence[Sample]) -> tuple[float, float]:
        measured = track("Finding soil and plants", blocks)
        try:
            return find_doubtful_range(self.index, [self.greenness(block) for block in measured])
        except NoSplitError as missing:
            images = {block.image for block in blocks}
            place = blocks[0].image if len(images) == 1 else blocks[0].image.parent
            bands = f" of the bands {', '.join(map(str, self.bands))}" if self.bands else ""
            raise NoDraftError(
                f"{place} shows no {missing} by {_INDEX_NAMES[self.index]}{bands}, so there is no "
                "draft. Paint strokes on each class instead. If the index should find both, set "
                "data.draft_bands to its bands, or data.draft_range to its thresholds."
            ) from missing


def _choose_bands(block: Sample, config: DataConfig) -> tuple[VegetationIndex, list[int] | None]:
    """Return NDVI with its bands if the image has near infrared, and otherwise excess green."""
    colours = config.bands and config.bands[:3]
    with open_raster(block.image, block.nodata) as raster:
        roles = BandRoles.of(raster, config.band_names)
        named = described_colours(roles.names) if config.band_names else None
        if named and not colours and not (raster.is_plain and named == [0, 1, 2]):
            colours = [band + 1 for band in named]
        if config.draft == "exg":
            return "exg", colours
        if config.bands and len(config.bands) >= len(RGB) and not any(roles.names):
            roles = roles.chosen_as(RGB, [number - 1 for number in config.bands[:3]])
        pair = roles.find_red_and_infrared(is_asked=config.draft == "ndvi")
        if pair:
            return "ndvi", [band + 1 for band in pair]
        if config.draft == "ndvi":
            raise UserError(
                f"{block.image} has no band of near infrared, or none of red, that is known as "
                "such. Set data.band_names to each band's role, or data.draft to exg."
            )
        roles = roles.completed()
        has_colours = described_colours(roles.names)
        # Beside known colours, one band that is no near infrared leaves excess green.
        if len(raster.bands) > len(RGB) and len(roles.unknown) > (1 if has_colours else 0):
            raise UserError(
                f"{block.image} does not say which of its {len(raster.bands)} bands are red and "
                f"near infrared, which the draft needs. {NAME_THE_BANDS}"
            )
        if any(roles.names) and not (has_colours or colours):
            raise NoDraftError(
                f"{block.image} has neither red and near infrared nor the three colours, so there "
                "is no draft. Paint strokes on each class instead, or set data.draft_bands."
            )
        return "exg", colours
