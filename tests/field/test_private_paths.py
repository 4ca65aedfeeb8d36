"""No page shows a folder of the machine that wrote it."""

import pytest

from agriuq.reporting.private_paths import without_folders


def test_a_path_is_reduced_to_its_name_or_to_what_lies_below_the_root(tmp_path):
    folder = tmp_path / "Anna Smith/my trial"
    (folder / "masks").mkdir(parents=True)
    text = f"In {folder}/a b.tif and {tmp_path}/gone/b.tif (1 in m/s), run: x '{folder}/masks/c'"
    assert without_folders(text) == "In a b.tif and b.tif (1 in m/s), run: x 'c'"
    assert without_folders(text, folder) == "In a b.tif and b.tif (1 in m/s), run: x 'masks/c'"
    windows = r"C:\Users\Anna Smith\a.tif and \\nas\share\b.tif, or ../../other/c.tif"
    assert without_folders(windows) == "a.tif and b.tif, or c.tif"


@pytest.mark.parametrize("text", ["Agria / Gala // Laura /3/ Nola /a/b", "timm/resnet18", "1/2 /"])
def test_other_slashes_stay(text):
    assert without_folders(text) == text
