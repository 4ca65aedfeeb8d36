from datetime import date

import pytest

from agriuq.dates import date_group, date_in_name

# The groups decide the splits of saved runs, so none may ever change, however odd it looks.
NAMES = [
    ("DJI_20260503.jpg", "2026-05-03", "2026-05-03"),
    ("DJI_202605031030_1.jpg", "2026-05-03", "2026-05-03"),
    ("DJI_20260503103059.jpg", "2026-05-03", "2026-05-03"),
    ("DJI_2026050310305.jpg", None, None),
    ("2026_5_3.jpg", "2026-05-03", "2026-05-03"),
    ("2026-05-03rd.jpg", "2026-05-03", "2026-05-03"),
    ("2026-05_03.jpg", "2026-05-03", None),
    ("2026 05 03.jpg", None, "2026-05-03"),
    ("2026__05__03.jpg", None, "2026-05-03"),
    ("25.05.2026.jpg", "2026-05-25", "2026-05-25"),
    ("25th-05-2026.jpg", None, "2026-05-25"),
    ("25052026.jpg", None, "2026-05-25"),
    ("03-05-2026.jpg", "2026-05-03", None),
    ("05-25-2026.jpg", "2026-25-05", "2026-05-25"),
    ("3 May 2026.jpg", None, "2026-05-03"),
    ("2026-may-03.jpg", None, "2026-05-03"),
    ("20260231.jpg", "2026-02-31", None),
    ("20261939.jpg", "2026-19-39", None),
    ("20262001.jpg", None, None),
    ("2026-05-40.jpg", None, None),
    ("40-05-2026.jpg", None, None),
    ("21000503.jpg", None, None),
    ("25_05_2026_10_30.jpg", "2026-10-30", None),
    ("2026-06-01_20260503.jpg", "2026-05-03", "2026-06-01"),
    ("20260601_20260503.jpg", "2026-06-01", "2026-06-01"),
    ("IMG_0001.jpg", None, None),
]


@pytest.mark.parametrize(("name", "group", "day"), NAMES)
def test_a_name_gives_its_group_and_its_date(name, group, day):
    assert date_group(name) == group
    assert date_in_name(name) == (day and date.fromisoformat(day))


def test_folders_may_spell_a_group_from_the_year_down():
    assert date_group("2026/5/03/a.jpg") == "2026-05-03"
    assert date_group("03/05/2026/a.jpg") is None
