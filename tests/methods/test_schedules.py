import pytest
import torch

from agriuq import UserError
from agriuq.config.parsing import read_config
from agriuq.config.schema import MethodConfig
from agriuq.methods.defaults import resolve
from agriuq.methods.schedules import snapshots
from agriuq.methods.table import METHODS
from tests import tiny


def test_the_rate_is_torchs_cosine_with_warm_restarts():
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
    oracle = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 20, eta_min=0.01)
    for cycle in snapshots(MethodConfig(), 100):
        for step in cycle.steps:
            assert cycle.rate(step) == pytest.approx(oracle.get_last_lr()[0])
            optimizer.step()
            oracle.step()


def test_five_cycles_give_four_members_and_the_first_is_dropped():
    cycles = snapshots(MethodConfig(**METHODS["st_lora"].defaults["method"]), 100)
    assert [(c.steps.stop, list(c.members), c.policy) for c in cycles] == [
        (20, [], "basic"),
        (40, [0], "geometric"),
        (60, [1], "photometric"),
        (80, [2], "blur_noise"),
        (100, [3], "occlusion"),
    ]


def test_fifteen_members_have_fifteen_policies():
    cycles = snapshots(MethodConfig(**METHODS["st_lora"].defaults["method"], members=15), 160)
    assert len({cycle.policy for cycle in cycles[1:]}) == 15


def test_a_long_first_cycle_hands_its_rate_to_the_short_ones():
    first, *short = snapshots(MethodConfig(first_cycle=0.6), 700)
    assert [cycle.steps.stop for cycle in (first, *short)] == [420, 490, 560, 630, 700]
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
    oracle = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 420, eta_min=0.5)
    for step in first.steps:
        assert first.rate(step) == pytest.approx(oracle.get_last_lr()[0])
        optimizer.step()
        oracle.step()
    for cycle in short:
        assert cycle.rate(cycle.steps.start) == 0.5
        assert cycle.rate(cycle.steps[-1]) == pytest.approx(0.01, abs=3e-4)


@pytest.mark.parametrize("dropped", [0, 2])
def test_another_number_of_dropped_cycles_keeps_them_equal(dropped):
    plain = MethodConfig(dropped_cycles=dropped)
    assert snapshots(plain.model_copy(update={"first_cycle": 0.6}), 120) == snapshots(plain, 120)


@pytest.mark.parametrize("path", sorted(tiny.ROOT.glob("configs/*former.yaml")))
def test_the_papers_configs_keep_its_schedule(path):
    cycles = snapshots(resolve(read_config(path)).method, 100)
    assert [(len(cycle.steps), cycle.rates) for cycle in cycles] == 5 * [(20, (1, 0))]


@pytest.mark.parametrize("first_cycle", [None, 0.01, 0.6, 0.99])
@pytest.mark.parametrize("name", METHODS)
def test_cycles_use_each_step_once_and_keep_each_member_once(name, first_cycle):
    for members in range(1, 7):
        for steps in range(members, 40):
            config = MethodConfig(members=members, first_cycle=first_cycle)
            cycles = METHODS[name].cycles(config, steps)
            assert all(cycle.steps for cycle in cycles)
            assert [step for cycle in cycles for step in cycle.steps] == list(range(steps))
            assert [member for cycle in cycles for member in cycle.members] == list(range(members))


def test_too_few_steps_are_refused():
    with pytest.raises(UserError, match="3 steps cannot give 4 members"):
        snapshots(MethodConfig(), 3)
