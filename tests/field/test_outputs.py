"""That no command loses or mixes files: with odd names, locked files and other commands."""

import json
import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import pyogrio.raw
import pytest

import agriuq
from agriuq.demo.field import draw_field
from agriuq.field import orthomosaic
from agriuq.field.spray import spray_map
from agriuq.locks import locked_report
from agriuq.mapping import batch, mapper, staging
from tests import tiny

IMAGE = draw_field(48, 48, 1)[0]
SPRAY = "--class", "weed", "--cell", 0.16


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def meanwhile(monkeypatch, module, name, action):
    """Do `action` once, just before the next call of a function."""
    function = getattr(module, name)

    def patched(*arguments, **options):
        monkeypatch.setattr(module, name, function)
        action()
        return function(*arguments, **options)

    monkeypatch.setattr(module, name, patched)


@pytest.fixture
def small(tmp_path):
    return tiny.write_raster(tmp_path / "f.tif", IMAGE)


def test_a_name_that_looks_like_a_uri_touches_no_other_field(assured, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "(1) a;b wow!field"
    Path("field_spray.shp").write_text("another field")
    tiny.cli("spray", assured, tiny.write_raster(Path(f"{name}.tif"), IMAGE), *SPRAY, "--out", "o!")
    assert {path.name for path in tmp_path.iterdir()} == {f"{name}.tif", "field_spray.shp", "o!"}
    assert Path("field_spray.shp").read_text() == "another field"
    for file in Path("o!").glob("*_spray.*"):
        shutil.copy(file, f"copy{file.suffix}")
    assert [len(pyogrio.raw.read(f"copy.{end}")[2]) for end in ("shp", "gpkg")] == [9, 9]


def test_classes_that_differ_only_in_case_both_reach_the_table(assured, small, tmp_path):
    run = shutil.copytree(assured, tmp_path / "run")
    manifest = tiny.read_json(run / "agriuq.json")
    manifest["classes"][1]["name"] = "Weed"
    (run / "agriuq.json").write_text(json.dumps(manifest))
    said = tiny.cli("plots", run, small, "--grid", 1, "--out", tmp_path).err
    assert "weed_cover is weed_cover_2" in said
    (row,) = tiny.read_csv(tmp_path / "f_plots.csv")
    meta, _, _, columns = pyogrio.raw.read(tmp_path / "f_plots.gpkg")
    saved = dict(zip(meta["fields"], columns, strict=True))
    for column, field in (("Weed_cover", "Weed_cover"), ("weed_cover", "weed_cover_2")):
        assert saved[field][0] == pytest.approx(float(row[column]))


def test_latin_1_and_long_names_are_predicted_like_others(run, classifier, small, tmp_path):
    (folder := tmp_path / "in").mkdir()
    try:
        for name in (b"M\xfcller.tif", b"x" * 250 + b"1.tif", b"x" * 250 + b"2.tif"):
            shutil.copy(small, folder / os.fsdecode(name))
    except (OSError, UnicodeError):
        pytest.skip("this file system takes no such names")
    summaries = agriuq.predict(run, [small, folder], tmp_path / "o")
    assert [summary["cover"] for summary in summaries] == 4 * [summaries[0]["cover"]]
    names = set(contents(tmp_path / "o"))
    assert len(names) == 4 * 6 and "Müller_classes.tif" in names
    assert "Reusing the maps" in tiny.cli("scout", run, folder, "--out", tmp_path / "o").err
    agriuq.predict(classifier, folder, tmp_path / "c")
    assert len(tiny.read_csv(tmp_path / "c/predictions.csv")) == 3


def test_a_locked_shapefile_stays_whole(assured, small, tmp_path, monkeypatch):
    command = "spray", assured, small, *SPRAY, "--out", tmp_path / "o"
    tiny.cli(*command)
    before = contents(tmp_path / "o")

    def refusing(move):
        def moved(path, *others, **options):
            if tmp_path / "o/f_spray.shp" in (path, *others):
                raise PermissionError(13, "In use by another process", str(path))
            return move(path, *others, **options)

        return moved

    for name in ("rename", "replace", "unlink"):
        monkeypatch.setattr(Path, name, refusing(getattr(Path, name)))
    assert "f_spray.shp: In use" in tiny.cli(*command, "--rate", 2, expect=2).err
    assert contents(tmp_path / "o") == before


def test_files_from_earlier_maps_get_a_note_until_they_are_made_again(assured, small, tmp_path):
    def said(command, *more):
        return tiny.cli(command, assured, small, *more, "--out", tmp_path).err

    said("spray", *SPRAY)
    assert "earlier maps" not in said("predict", "--probabilities")
    tiny.write_raster(small, IMAGE[::-1])
    assert "f_spray.* were made from earlier maps" in said("plots", "--grid", 1)
    assert "Repeat agriuq spray" in (tmp_path / "f_spray_outdated.txt").read_text()
    assert "earlier maps" not in said("spray", *SPRAY)
    assert not list(tmp_path.glob("*outdated*"))
    warnings = said("predict", "--uncalibrated")
    assert "f_spray.* were" in warnings and "f_plots.* were" in warnings


def test_a_second_predict_is_refused_unless_its_names_differ(run, small, tmp_path, monkeypatch):
    out, other = tmp_path / "o", shutil.copy(small, tmp_path / "g.tif")

    def second():
        refusal = tiny.cli("predict", run, small, other, "--out", out, "--tile", 32, expect=2).err
        assert "Another agriuq command is using" in refusal and "The other 1" in refusal

    meanwhile(monkeypatch, mapper, "draw_preview", second)
    agriuq.predict(run, small, out)
    tiles = [tiny.read_json(out / f"{stem}_summary.json")["settings"]["tile"] for stem in "fg"]
    assert tiles[0] > tiles[1] and not list(out.glob(".*"))


def test_a_stem_that_another_input_took_meanwhile_is_left_to_it(run, small, tmp_path, monkeypatch):
    june, out = tiny.write_raster(tmp_path / "june/f.tif", IMAGE[:40]), tmp_path / "o"
    meanwhile(monkeypatch, batch, "holding_maps", lambda: agriuq.predict(run, june, out))
    assert "has just written" in tiny.cli("predict", run, small, "--out", out, expect=2).err
    assert tiny.read_raster(out / "f_classes.tif").shape == (1, 40, 48)


def test_a_second_classifier_is_refused(classifier, small, tmp_path, monkeypatch):
    command = "predict", classifier, small, "--out", tmp_path / "o"
    meanwhile(monkeypatch, batch, "write_csv", lambda: tiny.cli(*command, expect=2))
    tiny.cli(*command)


def test_spray_reads_the_maps_of_one_run(assured, run, small, tmp_path, monkeypatch):
    command = "spray", assured, small, *SPRAY, "--out", tmp_path
    other_run = "predict", run, small, "--out", tmp_path

    def both_are_refused():
        for second in (command, other_run):
            assert "Another agriuq command" in tiny.cli(*second, expect=2).err

    meanwhile(monkeypatch, spray_map.Prescription, "read", both_are_refused)
    tiny.cli(*command)
    meanwhile(monkeypatch, orthomosaic, "holding_maps", lambda: tiny.cli(*other_run))
    assert "has just replaced" in tiny.cli(*command, expect=2).err


def test_a_reader_waits_for_maps_that_are_in_use(assured, mosaic, out, monkeypatch):
    with ExitStack() as other_command:
        other_command.enter_context(staging.holding_maps(out, "f", wait=False))
        monkeypatch.setattr(staging.time, "sleep", lambda _: other_command.close())
        said = tiny.cli("plots", assured, mosaic, "--grid", 3, "--out", out).err
    assert "Waiting for it" in said and "Reusing the maps" in said


@pytest.mark.parametrize("command", ["evaluate", "robustness", "ood", "compare"])
def test_one_command_at_a_time_writes_a_report(command, assured, tmp_path):
    with locked_report(tmp_path):
        said = tiny.cli(command, assured, "--out", tmp_path, expect=2).err
    assert "Another agriuq command" in said and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("command", "file"),
    [
        (["plots", "--grid", 0.5], "f_plots.csv"),
        (["spray", *SPRAY], "f_spray.dbf"),
        (["scout", "--points", 4], "f_scout_01.jpg"),
    ],
)
def test_compact_maps_lead_to_the_same_decisions(command, file, assured, mosaic, out, tmp_path):
    name, *options = command
    tiny.cli(name, assured, mosaic, *options, "--out", out)
    tiny.cli("predict", assured, mosaic, "--out", compact := tmp_path / "compact", "--compact")
    tiny.cli(name, assured, mosaic, *options, "--out", compact)
    assert tiny.read_json(compact / "f_summary.json")["compact"], "they were not predicted again"
    assert (compact / file).read_bytes() == (out / file).read_bytes()
