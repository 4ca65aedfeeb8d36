"""The default model against its baselines on six public datasets, each from `agriuq init`."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import agriuq
from agriuq.config.parsing import overlay, read_config
from agriuq.datasets.formats.pairing import find_pairs
from agriuq.datasets.init.draft_config import draft_config
from agriuq.evaluation.compare.compared_run import ComparedRun
from agriuq.evaluation.compare.comparison import ComparisonRow, compare
from agriuq.evaluation.options import EvaluationOptions
from agriuq.evaluation.robustness.findings import RobustnessResults, cell_folder
from agriuq.evaluation.robustness.study import study_robustness
from agriuq.evaluation.robustness.suite import ShiftSuite
from agriuq.evaluation.saved import TALLIES, SavedEvaluation
from agriuq.files import publishing_path, write_json, write_text
from agriuq.run.saved_run import MANIFEST, Run
from benchmarks.commands import train_briefly

FOLDERS = {name: name for name in ("peanut", "wheat", "potato", "soy", "coffee", "rust")}
FOLDERS["potato"] = "potato/west"
OTHER_TEST_DATA = {"potato": "potato/east"}
MODELS = "default", "lora", "lite", "unet"
_TIMED_STEPS = 40
"""The steps of the trial that tells how many U-Net steps fit into the default's minutes."""
_LEAST_TIME_SHARE = 0.9
"""The share of the default's minutes below which a U-Net is trained again, with more steps."""
_HEADER = (
    "dataset | model | scale | steps | minutes | mIoU | against the default | NLL "
    "| best member's mIoU | best member's NLL | shifted NLL | best member's | foreground ECE"
)


def datasets(
    root: Path,
    out: Annotated[Path, typer.Option()],
    only: list[str] | None = None,
    model: list[str] | None = None,
    split: str = "test",
) -> None:
    """Train, calibrate and score each model on each dataset in ROOT, and write --out/table.md.

    Repeat the command to go on after an interruption. --only and --model choose a part of the work,
    and the table holds all that is finished. Use --split val to try out a change.
    """
    assert set(only or ()) <= set(FOLDERS), f"--only takes {', '.join(FOLDERS)}"
    assert set(model or ()) <= set(MODELS), f"--model takes {', '.join(MODELS)}"
    for dataset in only or FOLDERS:
        config = _init(root / FOLDERS[dataset], out / dataset)
        elsewhere = OTHER_TEST_DATA.get(dataset) if split == "test" else None
        overrides = [("data.root", str(root / elsewhere))] if elsewhere else []
        for name in dict.fromkeys(["default", *(model or MODELS)]):
            _measure(name, config, out / dataset, EvaluationOptions(split, overrides))
            write_text(out / "table.md", _table(out, split))
    print(_table(out, split))


def _init(data: Path, folder: Path) -> Path:
    """Return the config that `init` writes for a dataset, whose val is halved if it has no test."""
    config = folder / "config.yaml"
    if not config.exists():
        text, dataset = draft_config(data, [])
        if dataset.splits.keys() == {"train", "val"}:
            text, _ = draft_config(_with_test_split(data, folder / "data"), [])
        write_text(config, text)
    return config


def _with_test_split(data: Path, copy: Path) -> Path:
    """Link photos and masks into a new folder, in which every other val photo is a test photo."""
    if not copy.exists():
        with publishing_path(copy) as draft:
            for number, pair in enumerate(find_pairs(data).found):
                place = "test" if pair.split == "val" and number % 2 else pair.split
                for kind, file in (("images", pair.image), ("masks", pair.mask)):
                    (draft / kind / place).mkdir(parents=True, exist_ok=True)
                    (draft / kind / place / file.name).symlink_to(file.absolute())
    return copy


def _measure(name: str, config: Path, folder: Path, options: EvaluationOptions) -> None:
    """Train and calibrate one model unless that is done, and score it clean and shifted."""
    path = folder / name
    settings = folder / f"{name}.json"
    if not settings.exists():
        write_json(settings, overlay(read_config(config), _settings(name, config, folder)))
    if not (path / MANIFEST).exists():
        agriuq.train(settings, path, resume=True)
    if name == "unet":
        _match_training_time(path, settings, Run.open(folder / "default").manifest.training_seconds)
    if not Run.open(path).manifest.calibration:
        agriuq.calibrate(path)
    scores = folder / f"{name}_{options.split}"
    suite = ShiftSuite.from_options([], None, seed=0, quick=True)
    study_robustness(Run.open(path), suite, _shifts(scores), options)
    options.score(Run.open(path), scores, reuse=True)


def _match_training_time(path: Path, settings: Path, seconds: float) -> None:
    """Train a baseline again with more steps, until it has had nearly those seconds.

    Its steps come from a short trial, during which the machine may have been slower.
    """
    manifest = Run.open(path).manifest
    while manifest.training_seconds < _LEAST_TIME_SHARE * seconds:
        steps = round(manifest.members[-1].step * seconds / manifest.training_seconds)
        write_json(settings, overlay(read_config(settings), {"train": {"steps": steps}}))
        for outdated in (*path.parent.glob(f"{path.name}_*"), path):
            shutil.rmtree(outdated)
        manifest = Run.open(agriuq.train(settings, path)).manifest


def _shifts(scores: Path) -> Path:
    """Return the folder of the robustness study that goes with a folder of clean scores."""
    return scores.with_name(f"{scores.name}_shifts")


def _shifted_nlls(study: Path) -> np.ndarray:
    """Return the NLL of the ensemble and then of each member, as means over a study's shifts."""
    results = RobustnessResults.read(study)
    cells = (
        cell_folder(study / results.cells, r["shift"], r["severity"]) for r in results.rows[1:]
    )
    scores = (SavedEvaluation.read(cell).metrics for cell in cells)
    nlls = [[each["nll"] for each in (cell, *cell["members"])] for cell in scores]
    return np.asarray(np.mean(nlls, 0))


def _settings(name: str, config: Path, folder: Path) -> Mapping[str, Any]:
    """Return the keys that turn `init`'s config into one of the `MODELS`."""
    if name in ("default", "lite"):
        return {"model": {"family": "lite"}} if name == "lite" else {}
    default = Run.open(folder / "default").manifest
    planned = default.config
    keys = {"crop", "dice", "exposure", "colour_cast", "distortion", "rare_sampling", "steps"}
    shared = {
        "data": {"scale": planned.data.scale},
        "train": planned.train.model_dump(include=keys),
    }
    if name == "lora":
        return overlay(shared, {"method": {"name": "lora"}})
    method = {"name": "single", "policies": ["+".join(dict.fromkeys(planned.method.policies))]}
    unet = overlay(shared, {"model": {"family": "smp"}, "method": method})
    with tempfile.TemporaryDirectory() as scratch:
        trial = Path(scratch, "unet.json")
        write_json(trial, overlay(read_config(config), unet))
        cost = train_briefly(trial, Path(scratch, "run"), _TIMED_STEPS)
    steps = round(default.training_seconds * _TIMED_STEPS / cost.step_seconds)
    return overlay(unet, {"train": {"steps": steps}})


def _table(out: Path, split: str) -> str:
    """Return the Markdown table of everything in `out` that is scored."""
    rows = [_HEADER, " | ".join("---" for _ in _HEADER.split("|"))]
    for dataset in FOLDERS:
        rows += (f"{dataset} | {row}" for row in _rows(out / dataset, split))
    return "".join(f"| {row} |\n" for row in rows)


def _rows(folder: Path, split: str) -> Iterator[str]:
    scored = {name: folder / f"{name}_{split}" for name in MODELS}
    entries = [
        ComparedRun(name, SavedEvaluation.read(path))
        for name, path in scored.items()
        if (path / TALLIES).exists()
    ]
    for row in compare(entries).rows if entries else ():
        yield _row(row, Run.open(folder / row.entry.name), _shifts(scored[row.entry.name]))


def _row(row: ComparisonRow, run: Run, study: Path) -> str:
    manifest, metrics = run.manifest, row.entry.scored.metrics
    gap = row.differences.get("miou")
    members = metrics["members"] if len(metrics["members"]) > 1 else []
    shifted, *shifted_members = _shifted_nlls(study)
    cells = [
        row.entry.name,
        f"{manifest.config.data.scale:.3g}",
        str(manifest.members[-1].step),
        f"{manifest.training_seconds / 60:.1f}",
        f"{metrics['miou']:.3f}",
        f"{gap.value:+.3f} ({gap.low:+.3f} to {gap.high:+.3f})"
        if gap and gap.low is not None
        else "",
        f"{metrics['nll']:.4f}",
        f"{max(member['miou'] for member in members):.3f}" if members else "",
        f"{min(member['nll'] for member in members):.4f}" if members else "",
        f"{shifted:.3f}",
        f"{min(shifted_members):.3f}" if members else "",
        f"{metrics['foreground']['ece'] or 0:.3f}",
    ]
    return " | ".join(cells)
