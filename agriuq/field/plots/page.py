"""The page that `plots` writes: the plots on the photo, their table and their growth curves."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from agriuq.calibration.guarantee import FLAGS
from agriuq.classes import Class
from agriuq.errors import printable
from agriuq.field.page import FieldPage
from agriuq.field.plots.findings import plot_flags
from agriuq.field.plots.flights import Season
from agriuq.field.plots.measuring import FlightResult
from agriuq.field.plots.pictures import PlotPictures
from agriuq.field.plots.traits.table import TRAIT_TITLES, SeasonTraits
from agriuq.field.viewer.scene import Quantity, Scene
from agriuq.geo.vector_writing import Column, Columns, as_column

_MAX_OWN_COLUMNS, _MAX_LEADING = 12, 6
_PLACE_COLUMNS = "row", "range", "column"
_SPACING_TITLES = {
    "gaps": "gaps",
    "gap_m": "gaps, m",
    "doubles": "doubles",
    "spacing_cv": "spacing CV",
}
_HEIGHT_TITLES = {
    "height_p50": "median height, m",
    "height_p95": "top height, m",
    "volume_m3": "volume, m³",
}
_TRAIT_FLAG_TITLES = {
    "no_interval": "Partly from flights without an interval",
    "emerging": "Counted while plants may still have been coming up",
}


def write_plots_page(
    page: FieldPage,
    results: Sequence[FlightResult],
    own: Columns,
    season: Season,
    traits: SeasonTraits | None,
    pictures: PlotPictures | None,
    level: float,
) -> None:
    """Write the report. `own` holds the plots' attributes. A season gets growth curves too."""
    classes = page.run.manifest.classes
    leading, trailing = _attributes(own, results[0].plots.ids)
    scenes = [
        Scene(
            base_map=result.base_map,
            shapes=result.plots.outlines,
            quantities=[*leading, *_quantities(result, classes), *trailing],
            flags=plot_flags(result),
            dots={name: stand.plants.centroids for name, stand in result.stands.items()},
            gaps=[line for spacing in result.spacings.values() for line in spacing.lines],
            title=season.title_of(result.orthomosaic) if season.is_folder else "",
            day=result.orthomosaic.flight.day,
            pictures=pictures.thumbnails[place] if pictures else (),
        )
        for place, result in enumerate(results)
    ]
    shifts = {
        season.title_of(flight): flight.alignment.shift
        for flight in season.flights
        if flight.alignment
    }
    is_flagged = np.array([[bool(own) for own in scene.flags] for scene in scenes])
    page.write(
        "plots",
        scenes,
        list(_trait_quantities(traits)) if traits else [],
        level=level,
        flagged=int(is_flagged.any(0).sum()),
        day_unit=traits.days.unit if traits else None,
        shifts=shifts,
        reference=printable(season.reference.path.name),
        has_pictures=bool(pictures),
        counted=bool(results[0].stands),
        has_gaps=bool(results[0].spacings),
        is_season=season.is_folder,
    )


def _attributes(own: Columns, ids: Column) -> tuple[list[Quantity], list[Quantity]]:
    """Return the plots' own columns that stand before their figures, and those that follow.

    The id leads, with the field book's columns. If those would push the figures out of view, only
    the first column of text leads, which mostly names the variety.
    """
    key = next(name for name, values in own.items() if values is ids)
    others = [name for name in own if name != key][:_MAX_OWN_COLUMNS]
    book = [name for name in others if name not in _PLACE_COLUMNS]
    texts = [name for name in others if own[name].dtype.kind in "OU"]
    leading = [key, *(book if len(book) <= _MAX_LEADING else texts[:1])]
    quantities = {name: Quantity(name, own[name], is_attribute=True) for name in (key, *others)}
    return [quantities.pop(name) for name in leading], list(quantities.values())


def _trait_quantities(traits: SeasonTraits) -> Iterator[Quantity]:
    """Yield the traits that any plot has, with their intervals, and the flags."""
    columns = traits.columns
    for name, (trait, title) in product(traits.classes, TRAIT_TITLES.items()):
        key = f"{name}_{trait}"
        if key in columns and columns[key].count():
            interval = columns[f"{key}_low"], columns[f"{key}_high"]
            is_share = trait in ("cover_max", "growth_rate_max")
            yield Quantity(f"{name}: {title}", columns[key], interval, is_share, is_mapped=True)
    titles = {name: flag.title for name, flag in FLAGS.items()} | _TRAIT_FLAG_TITLES
    flags = [". ".join(titles[flag] for flag in own.split()) for own in columns["flags"].tolist()]
    yield Quantity("flags", as_column(flags, object))


def _quantities(result: FlightResult, classes: Sequence[Class]) -> Iterator[Quantity]:
    """Yield the computed columns, with each interval beside its value."""
    columns = result.columns

    def with_interval(title: str, key: str, is_share: bool) -> Quantity:
        interval = columns[f"{key}_low"], columns[f"{key}_high"]
        return Quantity(title, columns[key], interval, is_share, is_mapped=True)

    if result.whole_field:
        for entry in classes[1:]:
            yield with_interval(f"{entry.name} cover", f"{entry.name}_cover", True)
    for name in result.stands:
        yield with_interval(f"{name} count", f"{name}_count", False)
        yield Quantity(f"{name} per m²", columns[f"{name}_per_m2"], is_mapped=True)
        if name in result.spacings:
            for key, title in _SPACING_TITLES.items():
                values, is_share = columns[f"{name}_{key}"], key == "spacing_cv"
                yield Quantity(f"{name} {title}", values, is_share=is_share, is_mapped=True)
    for name, (key, title) in product(result.heights, _HEIGHT_TITLES.items()):
        yield Quantity(f"{name} {title}", columns[f"{name}_{key}"], is_mapped=True)
    for key, (name, value) in result.means.items():
        if name != classes[0].name:
            yield Quantity(f"{value} of {name}", columns[key], is_mapped=True)
    yield Quantity("area, m²", columns["area_m2"])
    yield Quantity("with data", columns["valid_fraction"], is_share=True)
