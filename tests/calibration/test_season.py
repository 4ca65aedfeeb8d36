"""That one calibrate call gives each flight its own intervals, and costs only the new flights."""

import shutil
from dataclasses import replace
from datetime import date
from functools import reduce
from operator import add
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit

import agriuq
from agriuq.calibration import calibrate
from agriuq.calibration.conformal import ConformalCalibration, as_evidence, cover_sums
from agriuq.calibration.count_guarantee import CountGuarantee, FoundCount
from agriuq.calibration.flights import FlightSamples, choose_calibration
from agriuq.calibration.guarantee import BORROWED, ConformalGuarantee, MappedArea
from agriuq.calibration.stored import StoredErrors
from agriuq.calibration.tolerance import ChangeCost
from agriuq.counting.fitting import CountCalibration
from agriuq.demo.field import draw_field
from agriuq.geo.flight import Flight
from agriuq.run.manifest import FlightIdentity
from agriuq.run.saved_run import Run
from tests import tiny
from tests.labelling import seasons

MAY, JUNE, JULY = "2026-05-20", "2026-06-14", "2026-07-09"
PHOTOS = {MAY: 9, JUNE: 4}
ON_PHOTOS = {"data.root": "photos"}


def write_day(day, count, root="photos"):
    """Each month is darker, and only the folder has the date."""
    month = int(day[5:7])
    for number in range(count):
        image, labels = draw_field(80, 96, 100 * int(day[5:].replace("-", "")) + number)
        tiny.save(Path(root, f"images/val/{day}/{number}.png"), np.uint8(image * 5.0 / month))
        tiny.save(Path(root, f"masks/val/{day}/{number}.png"), labels)


@pytest.fixture(scope="module")
def season(tmp_path_factory, run):
    folder = tmp_path_factory.mktemp("season") / "trial"
    shutil.copytree(run, folder / "run")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for day, count in PHOTOS.items():
            write_day(day, count)
        agriuq.calibrate("run", overrides=ON_PHOTOS)
    return folder


@pytest.fixture
def fitted(season, tmp_path, monkeypatch):
    """The number of images in each pass of `calibrate`, in a copy of the season."""
    monkeypatch.chdir(shutil.copytree(season, tmp_path / "trial"))
    passes, predict = [], calibrate.predict_validation

    def counting(predictor, selection, are_windows):
        passes.append(len(selection.samples))
        return predict(predictor, selection, are_windows)

    monkeypatch.setattr(calibrate, "predict_validation", counting)
    return passes


def days():
    return [str(each.day) for each in Run.open(Path("run")).calibrations]


def crop_of(day, out):
    """Each photo's summary, and the crop's true cover, its mean probability and its scale."""
    summaries, rows = agriuq.predict("run", f"photos/images/val/{day}", out, level=0.9), []
    for number in range(len(summaries)):
        p = expit((tiny.read_raster(f"{out}/{number}_evidence.tif") - 127.0) / 10)
        true = np.mean(tiny.read_raster(f"photos/masks/val/{day}/{number}.png") == 1)
        rows.append([true, p[1].sum() / p.sum(), (p[1] * (1 - p[1])).sum() / p.sum() + 1e-4])
    return summaries, *np.transpose(rows)


def test_a_date_with_enough_photos_stands_alone_and_one_with_fewer_borrows(fitted):
    found = {day: crop_of(day, day) for day in PHOTOS}
    scores = {day: abs(true - mean) / scale for day, (_, true, mean, scale) in found.items()}
    pooled = np.sort(np.concatenate([*scores.values()]))[12]  # The rank is ⌈14 × 0.9⌉.
    quantiles = {MAY: scores[MAY].max(), JUNE: max(scores[JUNE].max(), pooled)}
    for day, (summaries, _, means, scales) in found.items():
        plain = [not summary["flags"] for summary in summaries]
        assert np.mean(plain) >= 0.75
        for summary, mean, scale in zip(summaries, means, scales, strict=True):
            assert (BORROWED in summary["condition"]) == (day == JUNE)
            if not summary["flags"]:  # Light may widen an interval by a tenth without a flag.
                margin = max(quantiles[day] * scale, summary["cover"]["crop"] - mean)
                assert 0.999 <= (summary["cover_high"]["crop"] - mean) / margin <= 1.101


def test_a_new_date_costs_its_own_photos_and_outdates_no_map(fitted):
    tiny.save(Path("2026-07-01.png"), draw_field(80, 96, 1)[0])
    inputs = [*(f"photos/images/val/{day}/0.png" for day in PHOTOS), "2026-07-01.png"]
    may, june, _ = agriuq.predict("run", inputs, "out")
    write_day(JULY, 5)
    for mask in Path(f"photos/masks/val/{JULY}").iterdir():  # The model errs greatly in July.
        tiny.save(mask, np.ones((80, 96), np.uint8))
    said = tiny.cli("calibrate", "run").out
    assert fitted == [5] and days() == [MAY, JUNE, JULY]
    assert f"photos of {MAY} is unchanged" in said and f"On the photos of {JULY}:" in said
    assert "2 of the 3 flights have under 9 images" in said
    assert "Reusing the maps in out of 3" in tiny.cli("predict", "run", *inputs, "--out", "out").err
    restated, afresh = (agriuq.predict("run", inputs, out) for out in ("out", "afresh"))
    assert restated == afresh and restated[0]["cover_high"] == may["cover_high"]
    assert restated[1]["cover_high"]["crop"] > june["cover_high"]["crop"] + 0.1


def test_only_what_has_changed_is_fitted_again(fitted):
    first = agriuq.calibrate("run")
    assert not fitted and [flight["images"] for flight in first["by_flight"]] == [9, 4]
    assert first["temperature"] == first["by_flight"][1]["temperature"] and first["after"]["nll"]
    tiny.save(Path(f"photos/masks/val/{JUNE}/0.png"), np.zeros((80, 96), np.uint8))
    assert [flight["unchanged"] for flight in agriuq.calibrate("run")["by_flight"]] == [True, False]
    shutil.rmtree(f"photos/images/val/{MAY}")
    shutil.rmtree(f"photos/masks/val/{MAY}")
    agriuq.calibrate("run", accuracy=0.9)
    agriuq.calibrate("run", accuracy=0.9, overrides={"predict.overlap": 8})
    Path("run", Run.open(Path("run")).manifest.calibration.conformal.file).write_bytes(b"damaged")
    agriuq.calibrate("run", accuracy=0.9)
    assert fitted == [4, 4, 4, 4] and days() == [MAY, JUNE]
    Run.open(Path("run")).verify()


def test_photos_replace_the_calibration_of_their_date_or_of_the_same_files(fitted):
    write_day(JUNE, 5, "again")
    for part in ("images", "masks"):
        shutil.copytree(f"photos/{part}/val/{MAY}", f"again/{part}/val/2026-05-21")
    agriuq.calibrate("run", overrides={"data.root": "again"})
    assert days() == ["2026-05-21", JUNE] and fitted == [5]


def test_photos_of_many_dates_with_few_each_share_one_calibration(fitted):
    for day, count in {"2026-08-01": 4, "2026-08-02": 2, "2026-08-03": 3}.items():
        write_day(day, count, "few")
    result = agriuq.calibrate("run", overrides={"data.root": "few"})
    assert (result["images"], result["flights"], days()) == (9, [], [MAY, JUNE, "None"])


@pytest.mark.parametrize(
    ("name", "day", "is_own"),
    [
        (f"{MAY}/odm_orthophoto/odm_orthophoto.tif", MAY, True),
        ("IMG_20260614_101500.jpg", JUNE, True),
        ("2026-04-30.tif", MAY, False),
        ("2026-06-13.tif", MAY, False),
        ("2026-09-01.tif", JUNE, False),
        ("field.tif", JUNE, False),
    ],
)
def test_an_input_gets_its_days_calibration_or_the_one_before(season, name, day, is_own):
    run = Run.open(season / "run")
    choice = choose_calibration(run, Path("/flights", name))
    assert (run.calibrations[choice.index].day, choice.is_own) == (date.fromisoformat(day), is_own)


def calibrated_on(season, flights, **changes):
    """The run with a calibration on each orthomosaic, given with its date and any digest."""
    run = Run.open(season / "run")
    *earlier, latest = (
        run.calibrations[0].model_copy(
            update={"flights": [FlightIdentity(name=name, day=day, digest="")], **changes}
        )
        for name, day in flights.items()
    )
    return run.updated(calibration=latest, earlier_calibrations=earlier)


@pytest.mark.parametrize(
    ("folder", "names", "dates"),
    [
        ("trial", ["2026-04-01", "2026-04-08", "2026-06-03", "2026-06-10"], None),
        ("trial", ["DAS7", "DAS14", "DAS63", "DAS70"], [None, None]),
        ("backup_2027-01-05", ["DAS7", "DAS14", "DAS63", "DAS70"], ["2027-01-05"] * 2),
    ],
    ids=["after two months", "undated", "in a dated folder"],
)
def test_a_later_calibration_is_given_to_no_earlier_flight(season, tmp_path, folder, names, dates):
    paths = [tmp_path / folder / "flights" / f"{name}.tif" for name in names]
    for path in paths:
        tiny.write_raster(path, np.zeros((32, 32, 3), np.uint8))
    flights = [f"flights/{name}.tif" for name in names[1::2]]
    flights = dict(zip(flights, dates or names[1::2], strict=True))
    run = calibrated_on(season, flights)
    assert [choose_calibration(run, path).index for path in paths] == [0, 0, 0, 1]
    stored = calibrated_on(season, flights, origin=None)  # An earlier release gave the latest.
    assert choose_calibration(stored, paths[0]).index == 1


def test_a_flights_calibration_without_intervals_is_replaced_too(season, tmp_path):
    flight = Flight.of(tiny.write_raster(tmp_path / "a.tif", np.zeros((32, 32, 3), np.uint8)))
    samples, run = FlightSamples([], flight), Run.open(season / "run")
    changes = {"flights": samples.identities, "conformal": None}
    assert samples.replaces(run, run.calibrations[0].model_copy(update=changes))


def test_each_date_is_scored_with_its_own_calibration(fitted):
    flights = agriuq.calibrate("run")["by_flight"]
    scores = agriuq.evaluate("run", split="val", overrides=ON_PHOTOS)
    assert abs(flights[0]["temperature"] - flights[1]["temperature"]) > 0.01
    promised = np.average([flight["after"]["nll"] for flight in flights], weights=[9, 4])
    assert scores["nll"] == pytest.approx(promised, rel=1e-4)
    assert any("its flight's calibration, 2 in all" in note for note in scores["notes"])


@pytest.mark.slow
def test_a_seasons_windows_calibrate_and_are_judged_flight_by_flight(run, tmp_path):
    run, flights = (
        shutil.copytree(run, tmp_path / "run"),
        seasons.write_flights(tmp_path / "flights"),
    )
    season = seasons.open_season(flights, tmp_path / "project", "data.classes=[soil,crop,weed]")
    (first, many), (second, few), (third, none) = sorted(season.projects.items())
    seasons.check_windows(many, seasons.FLIGHTS[first], 9)
    seasons.check_windows(few, seasons.FLIGHTS[second], 4)
    data = {"root": tmp_path / "project", "images": flights, "format": "geo"}
    data |= {key: getattr(season.data, key) for key in ("windows", "flights")}
    result = agriuq.calibrate(run, overrides={f"data.{key}": value for key, value in data.items()})
    found = [(flight["flights"][0]["day"], flight["images"]) for flight in result["by_flight"]]
    assert found == [(first, 9), (second, 4)]
    said = tiny.cli("plots", run, flights, "--grid=1.5", "--no-align", "--out", tmp_path).err
    assert f"{third}.tif has no calibration of its own, and gets that of flights/{second}" in said
    written = {
        r["date"] for r in tiny.read_csv(tmp_path / "flights_plots.csv") if r["crop_cover_low"]
    }
    assert written >= {first, second}
    field = tiny.read_csv(tmp_path / "flights_plots_field.csv")
    assert {row["date"]: row["windows"] for row in field} == {first: "9", second: "0", third: "0"}
    mosaic = flights / f"{second}.tif"
    sprayed = agriuq.spray(run, mosaic, out=tmp_path, classes=["crop"], miss=0.1, cell=0.2)
    assert BORROWED in sprayed["condition"]
    for window in none.windows[:3]:  # The other flights' good windows must not hide these.
        none.change_window(replace(window, checked=True), np.zeros(window.window.shape, np.uint8))
    refusal = tiny.cli("calibrate", run, expect=2).err
    assert third in refusal and "3 are empty" in " ".join(refusal.split())


EVIDENCE = as_evidence(np.tile(np.float32([0.8, 0.2])[:, None, None], (1, 20, 20)))
AREA = MappedArea(
    400, cover_sums(EVIDENCE.reshape(2, -1)), np.array([0.8, 0.2]), 0, ChangeCost.none(2)
)


def flight_with(*errors):
    """The errors of images that are mapped as 20% crop, and hold that many points more."""
    labels = [np.uint8(np.arange(400) < 80 + 4 * error).reshape(20, 20) for error in errors]
    return StoredErrors(reduce(add, (ConformalCalibration.of(EVIDENCE, own) for own in labels)))


def guarantee_of(own, *others, factor=1):
    errors = replace(own, others=dict.fromkeys(others, factor))
    return ConformalGuarantee(errors, 2, 1, True, None, None)


@pytest.mark.parametrize(
    ("own", "other", "points"),
    [([1] * 9, [8] * 30, 1), ([1] * 4, [8] * 30, 8), ([1, 1, 1, 8], [2] * 30, 8)],
    ids=["enough", "lifted", "own worst"],
)
def test_borrowed_errors_only_widen_and_only_where_a_flight_has_too_few(own, other, points):
    ends = guarantee_of(flight_with(*own), flight_with(*other)).judge(AREA, 0.9).ends
    assert ends[1, 1] == pytest.approx(0.2 + points / 100, abs=1e-3)


def test_a_flight_without_labels_gets_the_wider_of_its_neighbours_and_the_pooled_errors():
    near = guarantee_of(flight_with(*[1] * 9), flight_with(*[8] * 9)).errors.for_other_flight()
    ends = ConformalGuarantee(near, 2, 1, True, None, None).judge(AREA, 0.9).ends
    assert ends[1, 1] == pytest.approx(0.28, abs=1e-3)


def test_spraying_pools_the_flights_only_if_it_must_and_in_this_flights_pixels():
    guarantee = guarantee_of(flight_with(*[1] * 9), flight_with(*[8] * 12), factor=1.5)
    assert guarantee.for_spraying([1], 0.1) is guarantee
    unlabelled = replace(guarantee, errors=guarantee.errors.for_other_flight())
    assert unlabelled.for_spraying([1], 0.1).conformal.showing[1] == 21
    pooled = guarantee.for_spraying([1], 0.05).conformal
    assert pooled.showing[1] == 21 and pooled.shapes[-1].tolist() == [30, 30, 900]
    assert pooled.counts[1, 0].sum() == 9 * 84 + 12 * 112 * 1.5**2


def test_counts_borrow_too_but_keep_a_flights_own_larger_errors():
    def counted(*errors):
        ones = np.ones(len(errors), int)
        own = CountCalibration(None, np.array(errors), np.abs(errors), 50 * ones, 400 * ones, ones)
        return StoredErrors(None, {1: own})

    def high(*flights):
        rule = CountGuarantee(1, "crop", True, guarantee_of(*flights), 0.9)
        return rule.judge([FoundCount(AREA, 50, 1)])[0].high

    good, poor, other = counted(1, -1, 1, -1), counted(8, -8, 8, -8), counted(*[2, -2] * 20)
    assert high(good) is None and 52 <= high(good, other) <= 54 and high(poor, other) >= 58
    # A flight without images may look like any of the others, so no flag tells it from the poor.
    enough = counted(*[1, -1] * 5)
    assert high(enough, poor) <= 52 and high(replace(enough, is_own=False), poor) >= 56
