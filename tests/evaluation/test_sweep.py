import pytest

from agriuq import UserError
from agriuq.evaluation.compare.sweep_grid import read_grid
from agriuq.training import loop
from tests import tiny


@pytest.fixture
def config(models, tmp_path):
    root = tiny.write_class_folders(tmp_path / "data", {"": 5})
    return tiny.write_config(tmp_path / "c.yaml", root, models["vit"], *tiny.CLASSIFY)


def test_values_are_split_outside_brackets_and_folders_are_safe_and_distinct():
    cells = read_grid(["method.targets=[mlp], [mlp,decoder]", "model.weights=../a,'b,c',../A,../a"])
    assert [list(cell.values.values()) for cell in cells] == [
        [targets, weights]
        for targets in ("[mlp]", "[mlp,decoder]")
        for weights in ("../a", "'b,c'", "../A")
    ]
    assert len({cell.folder.lower() for cell in cells}) == 6
    assert not any("/" in cell.folder for cell in cells)
    assert read_grid(["method.name=sve", "seed=1"])[0].folder == "name=sve,seed=1"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["seed"], "lacks a value"),
        (["seed=1,,2"], "lacks a value"),
        ([f"{key}=1,2,3,4,5,6" for key in "abcd"], "1,296 runs, over the limit"),
    ],
)
def test_a_bad_grid_is_refused(options, message):
    with pytest.raises(UserError, match=message):
        read_grid(options)


def test_it_goes_on_where_it_stopped_and_seeds_share_their_split(config, tmp_path, monkeypatch):
    steps, step = [], loop.TrainingLoop._step

    def interrupted_once(*arguments):
        steps.append(arguments[3])
        if len(steps) == 9:
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(loop.TrainingLoop, "_step", interrupted_once)
    command = "sweep", config, "--vary", "method.name=st_lora,sve", "seed=0,1", "--out", tmp_path
    tiny.cli(*command, expect=130)
    result = tiny.cli(*command)
    assert len(steps) == 4 * 6 + 1
    rows = tiny.read_csv(tmp_path / "comparison.csv")
    assert [(row["method"], row["seed"], row["split"]) for row in rows] == [
        (name, seed, "val") for name in ("st_lora", "sve") for seed in "01"
    ]
    assert all(row["nll_diff"] for row in rows[1:]) and len({row["nll"] for row in rows}) == 4
    assert "Over seeds" in result.out


def test_a_failed_cell_loses_no_other(config, tmp_path):
    command = "sweep", config, "--vary", "train.head_lr=fast,1e38,0.01", "--out", tmp_path
    result = tiny.cli(*command, expect=2)
    assert "head_lr=fast failed" in result.err and "2 of 3 runs failed" in result.err
    assert [row["train.head_lr"] for row in tiny.read_csv(tmp_path / "comparison.csv")] == ["0.01"]
    assert "head_lr=1e38 failed" in (tmp_path / "report.html").read_text()


def test_a_misspelt_key_trains_nothing(config, tmp_path):
    result = tiny.cli(
        "sweep", config, "--vary", "method.rnak=2,4", "--out", tmp_path / "o", expect=2
    )
    assert "Did you mean rank" in result.err and not (tmp_path / "o").exists()
