"""The body of `agriuq spray`: writing the prescription map, its JSON summary and its page."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from agriuq.calibration.conformal import highest_level
from agriuq.calibration.guarantee import BORROWED, WIDENED, MappedArea, explain
from agriuq.errors import UserError
from agriuq.field.orthomosaic import Orthomosaic
from agriuq.field.outputs import OutputJob, publishing_outputs
from agriuq.field.page import FieldPage
from agriuq.field.spray.findings import spray_findings, spray_warnings
from agriuq.field.spray.page import write_spray_page
from agriuq.field.spray.prescription import RATES, Prescription, SprayRule, lay_cells
from agriuq.field.viewer.scene import BaseMap
from agriuq.files import write_json
from agriuq.mapping.mapper import MapSummary
from agriuq.shell import command_line

_MIN_SQUARENESS = 0.99
MOST_NOVEL = 0.5
"""The share of a field in out-of-distribution cells, above which no map is written."""
MANY_POLYGONS = 10_000


def write_spray_map(
    orthomosaic: Orthomosaic,
    classes: Sequence[str],
    miss_rate: float,
    metres: float,
    application_rate: float,
    sprays_novel: bool,
    merge: bool,
) -> dict[str, Any]:
    """Write the files `<stem>_spray.*`, and return the content of the JSON summary.

    `classes` names the targets, of whose pixels at most the share `miss_rate` is missed. Cells are
    `metres` a side, and sprayed ones get the rate `application_rate`. `sprays_novel` sprays
    out-of-distribution cells too, and `merge` dissolves equal neighbours into zones.

    It raises `UserError` if that miss rate cannot be kept, or most of the field is novel.
    """
    orthomosaic.require_cover("spray")
    targets = orthomosaic.find_classes("--class", classes)
    grid = orthomosaic.require_grid("spray")
    own, cells = orthomosaic.guarantee(), lay_cells(grid, metres)
    guarantee = own.for_spraying(targets, miss_rate)
    rule = SprayRule(
        guarantee, grid, cells, targets, miss_rate, sprays_novel, float(application_rate)
    )
    name = f"{orthomosaic.stem}_spray"
    shapefile = orthomosaic.out / f"{name}.shp"
    with _warning_of_earlier(shapefile):
        rule.thresholds(miss_rate)  # Reject an unreachable miss rate before predicting.
    too_large = rule.side > guarantee.conformal.widest_cell * 1.001
    if too_large:
        orthomosaic.note(
            "These cells are larger than the validation images, so their size was never tried. "
            "They are held to a smaller cell's threshold, which sprays more than is needed."
        )
    if grid.squareness < _MIN_SQUARENESS:
        orthomosaic.note(
            "The orthomosaic's rows and columns are not at right angles on the ground, so each "
            f"cell is a rhombus of {metres**2 * grid.squareness:.3g} m². For squares, "
            "warp it to UTM."
        )
    misses = rule.measured_misses()
    sprayed_classes = " and ".join(sorted(targets.values()))
    job = OutputJob.of(f"spraying {sprayed_classes}", sprayed_classes)
    is_mean_only = guarantee.conformal.counts is None
    with (
        publishing_outputs(orthomosaic.out, name, (".gpkg", ".shp", ".json"), job) as folder,
        orthomosaic.maps() as (maps, summary),
    ):
        if not summary.valid_pixels:
            raise UserError(
                f"Every pixel of {orthomosaic.path} is nodata. Export the orthomosaic again."
            )
        plan = Prescription.read(maps, rule)
        with _warning_of_earlier(shapefile):
            _require_familiar(orthomosaic.path, plan)
        polygons = plan.write(folder, orthomosaic.stem, merge)
        if polygons > MANY_POLYGONS:
            orthomosaic.note(
                f"The Shapefile has {polygons:,} polygons, and a terminal may refuse more than "
                f"{MANY_POLYGONS:,}. {'Give' if merge else 'Add --merge, give'} a larger --cell, "
                f"or load {orthomosaic.stem}{RATES}."
            )
        area = int(plan.written.sum()) * rule.cell_area
        sprayed = plan.share(plan.sprayed(miss_rate))
        novel = plan.share(plan.novel)
        doubts = _doubts(orthomosaic, summary, plan)
        applying = {"novel": novel > 0, "size": too_large, "mean_only": is_mean_only}
        flags = [*doubts, *(f for f, applies in applying.items() if applies and f not in doubts)]
        condition = own.condition if guarantee is own else f"{own.condition} {BORROWED}"
        if doubts:
            condition = f"No miss rate is promised on this flight. {explain(doubts)}"
        elif is_mean_only:
            condition = _mean_only_condition(orthomosaic.predictor.run.given_path, miss_rate)
        is_guaranteed = not (doubts or is_mean_only)
        savings = [{"miss": key, "saved_fraction": saved} for key, saved in plan.savings.items()]
        results = {
            "classes": list(targets.values()),
            "miss": miss_rate,
            "measured_miss": {target: asdict(miss) for target, miss in misses.items()},
            "cell": metres,
            "rate": application_rate,
            "polygons": polygons,
            "area_m2": area,
            "sprayed_fraction": sprayed,
            "sprayed_m2": area * sprayed,
            "saved_fraction": 1 - sprayed,
            "saved_m2": area * (1 - sprayed),
            "novel_fraction": novel,
            "flags": flags,
            "savings": savings,
            "guaranteed": is_guaranteed,
            "condition": condition,
            "notes": orthomosaic.notes,
        }
        write_json(folder / f"{name}.json", results)
        findings = spray_findings(results, sprays_novel)
        alert = " ".join(spray_warnings(results))
        page = FieldPage.of(orthomosaic, folder / f"{name}.html", findings, alert)
        write_spray_page(page, BaseMap.of(orthomosaic, maps, summary), plan, results)
    return results


@contextmanager
def _warning_of_earlier(shapefile: Path) -> Iterator[None]:
    """Add to a refusal that the Shapefile which lies in the output folder is not its answer."""
    try:
        yield
    except UserError as error:
        if not shapefile.exists():
            raise
        raise UserError(
            f"{error} {shapefile} is an earlier map, and is left as it was. Do not take it for "
            "this one."
        ) from error


def _require_familiar(mosaic: Path, plan: Prescription) -> None:
    """Raise `UserError` if most of a field lies in out-of-distribution cells."""
    if plan.novel_ground > MOST_NOVEL:
        raise UserError(
            f"{plan.novel_ground:.0%} of {mosaic} is out-of-distribution (unlike the training "
            "data), so no prescription is written. Label some of this flight, then train and "
            "calibrate again."
        )


def _doubts(orthomosaic: Orthomosaic, summary: MapSummary, plan: Prescription) -> list[str]:
    """Return the flags that void the guarantee on a flight. A threshold cannot be widened."""
    guarantee = plan.rule.guarantee
    conformal = guarantee.conformal
    area = MappedArea(
        pixels=np.median(conformal.shapes[:, 2]) / guarantee.in_image_pixels(1),
        evidence=plan.evidence,
        cover=np.array(list(summary.cover.values())),
        novel_fraction=summary.novel_fraction,
        change=orthomosaic.changes(guarantee, summary).widespread(),
    )
    verdict = guarantee.judge(area, min(0.9, highest_level(len(conformal.errors))))
    return [flag for flag in verdict.flags if flag != WIDENED]


def _mean_only_condition(run: Path, miss_rate: float) -> str:
    """Say what a calibration promises that has not counted the missed pixels."""
    return (
        "The missed share of all the target is not promised, since this calibration did not "
        f"measure it. Only an image's is {100 * miss_rate:g}% or less on average, and dense "
        f"patches may be missed. To bound both, run agriuq calibrate again:\n"
        f"  {command_line('agriuq', 'calibrate', run)}"
    )
