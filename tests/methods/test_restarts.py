"""Warm restarts by epochs, against torch's own scheduler."""

import pytest
import torch

from agriuq import UserError
from agriuq.methods.table import plan_cycles
from tests import tiny


def cycles_of(method, epochs, steps, members=4):
    settings = f"method.name={method}", f"method.members={members}", f"train.epochs={epochs}"
    return plan_cycles(tiny.config(".", {}, *settings, "train.restart_epochs=20"), steps)


def torchs_rates(epochs, floor):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 20, eta_min=floor)
    for _ in range(epochs):
        yield from 3 * scheduler.get_last_lr()
        optimizer.step()
        scheduler.step()


@pytest.mark.parametrize("floor", [0, 1e-4, 0.01, 1])
@pytest.mark.parametrize(
    ("method", "epochs", "saved"),
    [
        ("st_lora", 101, [41, 61, 81, 101]),
        ("full_rank", 100, [40, 60, 80, 100]),
        ("snapshot", 61, [1, 21, 41, 61]),
        ("lora", 101, [101]),
        ("mc_dropout", 110, [110]),
    ],
)
def test_the_rate_is_torchs_and_snapshots_count_back_from_the_end(method, epochs, saved, floor):
    cycles = cycles_of(method, epochs, 3 * epochs)
    assert [step for cycle in cycles for step in cycle.steps] == list(range(3 * epochs))
    rates = [cycle.rate(step, floor) for cycle in cycles for step in cycle.steps]
    assert rates == pytest.approx(list(torchs_rates(epochs, floor)))
    assert [cycle.steps.stop / 3 for cycle in cycles if cycle.members] == saved


def test_each_independent_run_has_its_own_restarts():
    for cycle in cycles_of("deep_ensemble", 50, 150, members=2):
        assert list(map(cycle.rate, cycle.steps)) == pytest.approx(list(torchs_rates(25, 0.01)))


def test_a_few_steps_keep_the_shape_of_the_schedule():
    cycles = cycles_of("st_lora", 100, 10)
    assert [cycle.steps.stop for cycle in cycles if cycle.members] == [4, 6, 8, 10]


@pytest.mark.parametrize(("epochs", "steps"), [(60, 180), (101, 4)])
def test_a_training_that_is_too_short_for_its_snapshots_is_refused(epochs, steps):
    with pytest.raises(UserError, match="cannot give 4 members that lie 20 epochs apart"):
        cycles_of("st_lora", epochs, steps)


def test_an_epoch_is_a_pass_over_the_images_unless_the_user_sets_the_steps():
    def train(**keys):
        return tiny.resolve({"data": {"root": "."}, "train": {"restart_epochs": 20, **keys}}).train

    assert (train().steps, train().epochs, train(steps=50).steps) == (None, 100, 50)
