"""The prescription map, its figures and its page."""

from collections.abc import Sequence

from agriuq.calibration.conformal import CONDITION
from agriuq.errors import UserError, match_name, suggest
from agriuq.field.orthomosaic import Field
from agriuq.field.outputs import publishing
from agriuq.field.spray.page import write_spray_page
from agriuq.field.spray.prescription import Findings, Prescription, Rule, lay_cells
from agriuq.files import write_json

_ENDS = ".tif", ".tif.aux.xml", ".qml", ".json", ".gpkg", ".sh[px]", ".dbf", ".prj", ".cpg", ".qix"


def study_spray(
    field: Field,
    classes: Sequence[str],
    miss: float,
    metres: float,
    rate: float,
    sprays_novel: bool,
    merge: bool,
) -> list[str]:
    """Returns the findings in words."""
    targets, ground = _targets(field, classes), field.require_ground("spray")
    rule = Rule(field.promise(), lay_cells(ground, metres), targets)
    rule.thresholds(miss)  # A refusal comes before the long work.
    if too_large := rule.side > rule.promise.record.widest_cell * 1.001:
        field.note(
            "These cells are larger than the validation images, so their size was never tried. "
            "They are held to a smaller cell's threshold, which sprays more than is needed."
        )
    name = f"{field.stem}_spray"
    with publishing(field.out, name, _ENDS) as folder, field.maps() as (maps, summary):
        if not summary.valid_pixels:
            raise UserError(f"Every pixel of {field.path} is nodata. Export the mosaic again.")
        found = Findings.read(maps, rule)
        plan = Prescription(found, miss, sprays_novel, rate)
        plan.write(folder, name, ground, merge)
        area = summary.valid_pixels * float(ground.pixel.prod())
        sprayed, novel = found.share(plan.sprayed(miss)), found.share(found.novel)
        savings, names = plan.savings(), list(targets.values())
        figures = {
            "classes": names,
            "miss": miss,
            "cell": metres,
            "rate": rate,
            "area_m2": area,
            "sprayed_fraction": sprayed,
            "saved_fraction": 1 - sprayed,
            "saved_m2": area * (1 - sprayed),
            "novel_fraction": novel,
            "flags": ["novel"] * (novel > 0) + ["size"] * too_large,
            "savings": [{"miss": key, "saved_fraction": saved} for key, saved in savings.items()],
            "condition": CONDITION,
            "notes": field.notes,
        }
        write_json(folder / f"{name}.json", figures)
        findings = [
            f"Spray {sprayed:.1%} of {_area(area)}, in cells of {metres:g} m. "
            f"That saves {_area(area * (1 - sprayed))}, or {1 - sprayed:.1%}.",
            f"On average, at most {100 * miss:g}% of the pixels of {', and of '.join(names)} in an "
            f"image are missed. {CONDITION}",
        ]
        if novel:
            fate = "all sprayed" if sprays_novel else "outside the guarantee"
            findings.append(f"Novel cells make up {novel:.1%} of the area, and are {fate}.")
        write_spray_page(field.page(folder / f"{name}.html", findings), maps, plan, savings)
    return findings


def _targets(field: Field, asked: Sequence[str]) -> dict[int, str]:
    names = field.predictor.class_names
    targets = {}
    for word in asked:
        if not (name := match_name(word, names)):
            raise UserError(f"--class {word} is no class of the run. {suggest(word, names)}")
        targets[names.index(name)] = name
    return targets


def _area(square_metres: float) -> str:
    return f"{square_metres / 1e4:,.2f} ha" if square_metres >= 1e4 else f"{square_metres:.4g} m²"
