"""What is not a complete mask: strokes, previews, and a second folder of masks."""

import numpy as np
import pytest

from agriuq import UserError
from agriuq.datasets.loading import open_dataset
from agriuq.demo.field import draw_field
from tests import tiny
from tests.datasets.test_ambiguous_labels import init

SCENES = [draw_field(96, 96, seed) for seed in range(10)]
COLOURS = np.uint8([(0, 0, 0), (0, 255, 0), (255, 0, 0)])
LINES = np.zeros((96, 96), bool)
LINES[20:24] = LINES[:, 60:63] = True


def write(root, /, **folders):
    """Each folder is given with the function that draws its pictures from a photo and labels."""
    for folder, draw in folders.items():
        for number, (image, labels) in enumerate(SCENES):
            tiny.save(root / folder.replace("root", ".") / f"p{number}.png", draw(image, labels))


def photo(image, _):
    return image


def mask(_, labels):
    return labels


def preview(image, labels):
    return np.uint8(0.6 * image + 0.4 * COLOURS[labels])


@pytest.mark.parametrize(
    ("codes", "unpainted", "soil"),
    [([0, 1, 2], 0, 1), ([0, 2, 1], 0, 2), (COLOURS, (0, 0, 0), (0, 255, 0))],
)
def test_what_strokes_leave_unpainted_is_ignored(codes, unpainted, soil, tmp_path):
    write(
        tmp_path, images=photo, labels=lambda _, truth: np.uint8(codes)[LINES * (1 + (truth > 0))]
    )
    config, notes = init(tmp_path)
    assert config.ignore == [unpainted] and config.classes["background"] == soil
    assert "hold strokes" in notes
    labels = open_dataset(config).samples[0].load().labels
    np.testing.assert_array_equal(labels, np.where(LINES, SCENES[0][1] > 0, 255))


def test_strokes_are_not_learnt_as_complete_labels_unless_the_config_says_so(tmp_path):
    write(tmp_path, images=photo, labels=lambda _, truth: np.uint8(LINES * (1 + (truth > 0))))
    tiny.write_config(tmp_path / "c.yaml", tmp_path, {})
    for command in ("check", "train"):
        said = tiny.cli(command, tmp_path / "c.yaml", "--out", tmp_path / command, expect=2)
        assert "seem to hold strokes" in said.err and "data.undrawn" in said.err
    config, notes = init(tmp_path, "undrawn=background")
    assert len(config.classes) == 3 and not notes


def test_thin_plants_are_no_strokes(tmp_path):
    labels = np.uint8(LINES)
    labels[70:73] = 2
    stems = COLOURS[labels] // 2
    write(tmp_path, images=lambda image, _: image // 2 + stems, masks=lambda *_: labels)
    config, notes = init(tmp_path)
    assert len(config.classes) == 3 and not notes


def test_two_folders_of_masks_beside_photos_under_any_name_are_asked_about(tmp_path):
    write(tmp_path, raw=photo, masks=mask, annotations=lambda _, labels: COLOURS[labels])
    with pytest.raises(UserError, match=r"data.labels=masks or --set data.labels=annotations"):
        init(tmp_path)
    assert len(open_dataset(init(tmp_path, "labels=annotations")[0]).samples) == 10


@pytest.mark.parametrize(
    "folders",
    [
        {"raw": photo, "masks": mask, "votes": mask},
        {"root": photo, "masks": mask, "votes": mask},
        {"raw": photo, "masks": mask, "previews": preview},
        {"root": photo, "masks": mask, "overlays": preview},
        {"images": photo, "annotations": mask, "labels": preview},
    ],
)
def test_photos_and_masks_are_found_beside_more_masks_or_previews(folders, tmp_path):
    write(tmp_path, **folders)
    examples = [sample.load() for sample in open_dataset(init(tmp_path)[0]).samples]
    for example, (image, labels) in zip(examples, SCENES, strict=True):
        np.testing.assert_array_equal(example.pixels, image)
        np.testing.assert_array_equal(example.labels, labels)


@pytest.mark.parametrize(
    ("photos", "previews"), [("images", "drawn"), ("images", "annotations"), ("raw", "overlay")]
)
def test_previews_are_never_offered_as_masks(photos, previews, tmp_path):
    write(tmp_path, **{photos: photo, previews: preview})
    with pytest.raises(UserError, match=f"{previews} holds no masks"):
        init(tmp_path)
    write(tmp_path, truth=mask)
    with pytest.raises(UserError, match=r"data\.labels=truth") as error:
        init(tmp_path)
    assert f"={previews}" not in str(error.value)
