import pytest

from agriuq.errors import UserError
from agriuq.registry import Registry


def test_a_registered_entry_is_chosen_like_a_built_in_one_and_takes_over_no_name():
    shifts = Registry("shift", {"blur": 1})
    shifts["haze"] = 2
    assert (list(shifts), shifts.choose("haze", "--shifts")) == (["blur", "haze"], 2)
    with pytest.raises(UserError, match=r"--shifts: there is no shift hazy\. Did you mean haze"):
        shifts.choose("hazy", "--shifts")
    with pytest.raises(UserError, match="already a shift blur"):
        shifts["blur"] = 3
