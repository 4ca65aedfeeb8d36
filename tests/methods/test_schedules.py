import pytest
import torch

from agriuq import UserError
from agriuq.config.schema import MethodConfig
from agriuq.methods.schedules import snapshots
from agriuq.methods.table import METHODS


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


@pytest.mark.parametrize("name", METHODS)
def test_cycles_use_each_step_once_and_keep_each_member_once(name):
    for members in range(1, 7):
        for steps in range(members, 40):
            cycles = METHODS[name].cycles(MethodConfig(members=members), steps)
            assert all(cycle.steps for cycle in cycles)
            assert [step for cycle in cycles for step in cycle.steps] == list(range(steps))
            assert [member for cycle in cycles for member in cycle.members] == list(range(members))


def test_too_few_steps_are_refused():
    with pytest.raises(UserError, match="3 steps cannot give 4 members"):
        snapshots(MethodConfig(), 3)
