"""That nothing is lost in any mix of edits in the page, edits from outside, kills and restarts."""

import json
import shutil
from contextlib import suppress

import numpy as np
import pytest
import shapely

from agriuq.datasets.weak.strokes import Stroke
from agriuq.geo.geopackage import GeoPackage
from agriuq.labelling import edits
from agriuq.labelling.edits import InvalidEditError
from tests import gis, tiny
from tests.labelling.fields import IMAGE, on_ground
from tests.labelling.projects import classes, open_project, state, stroke

SMALL = IMAGE[:200, :200]


class Killed(BaseException):
    pass


@pytest.fixture
def killer(monkeypatch):
    """A list. If it holds a number, the program dies at that write, before or after making it."""
    fuse = []

    def fused(write):
        def tick():
            if fuse == [0]:
                raise Killed
            fuse[:] = [left - 1 for left in fuse]

        def fused_write(*arguments):
            tick()
            write(*arguments)
            tick()

        return fused_write

    monkeypatch.setattr(GeoPackage, "commit", fused(GeoPackage.commit))
    monkeypatch.setattr(edits, "write_text", fused(edits.write_text))
    return fuse


class Gis:
    """A user who adds features with notes in QGIS, away from where the page paints."""

    def __init__(self, project):
        self.folder, self.notes = project.folder, {}
        self.layers = {"strokes.gpkg": "strokes", "windows.gpkg": "window_labels"}
        for file, layer in self.layers.items():
            gis.sql(self.folder / file, f"ALTER TABLE {layer} ADD note INTEGER")
            gis.add_style(self.folder / file)

    def add(self, number):
        file = list(self.layers)[number % 2]
        box = shapely.box(-9, -9, 0.2, 0.2)
        shape = (
            shapely.MultiPolygon([box]) if number % 2 else shapely.MultiLineString([box.boundary])
        )
        values = {"class": "soil", "note": number} | ({} if number % 2 else {"width": 0.001})
        fid = gis.add_feature(
            self.folder / file, self.layers[file], on_ground([shape])[0], **values
        )
        self.notes[number] = fid

    def require_whole(self):
        found = {}
        for file, layer in self.layers.items():
            found |= gis.sql(self.folder / file, f"SELECT note, fid FROM {layer} WHERE note")
            assert gis.sql(self.folder / file, "SELECT count(*) FROM layer_styles") == [(1,)]
            assert gis.sql(self.folder / file, "PRAGMA integrity_check") == [("ok",)]
            index = gis.sql(self.folder / file, f"SELECT id FROM rtree_{layer}_geom ORDER BY id")
            assert index == gis.sql(self.folder / file, f"SELECT fid FROM {layer} ORDER BY fid")
        assert found == self.notes


class Labelme:
    """A user who sets flags in labelme."""

    def __init__(self, project):
        self.folder, self.flags = project.folder, {}

    def add(self, number):
        files = sorted(self.folder.glob("*/*.json"))
        file = self.flags[str(number)] = files[number % min(2, len(files))]
        content = json.loads(file.read_text())
        file.write_text(json.dumps(content | {"flags": content["flags"] | {str(number): True}}))

    def require_whole(self):
        assert all(tiny.read_json(file)["flags"][flag] for flag, file in self.flags.items())


def random_edit(project, random):
    """Return an edit as the page would send it."""
    image, label = project.field.images[0].name, int(random.integers(len(project.names)))
    points = random.uniform(20, 200, (2, 2)).round(1) + 0.03
    window = project.windows[0].window
    corner = random.integers(3, 30, 2) + np.array([window.left, window.top])
    name = f"class {random.integers(10**6)}"
    choices = [
        lambda p: p.paint(stroke(p, points, p.names[label])),
        lambda p: p.paint(Stroke(image, shapely.box(*points[0] // 1, 199, 199), 0, p.names[label])),
        lambda p: p.erase(stroke(p, points, width=12)),
        lambda p: p.paint_window(
            1, Stroke(image, shapely.box(*corner, *corner + 9), 0, p.names[label])
        ),
        lambda p: p.confirm_window(1),
        lambda p: classes(p).name(max(label, 1), name),
        lambda p: classes(p).name(max(label, 1), name),
        lambda p: classes(p).name(len(p.names), name),
    ]
    return choices[random.integers(len(choices))]


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))])
@pytest.mark.parametrize("kind", ["mosaic", "photos"])
def test_an_edit_is_whole_or_absent_and_all_else_stays(kind, seed, killer, tmp_path):
    if kind == "mosaic":
        source = tiny.write_raster(tmp_path / "field.tif", SMALL)
    else:
        source = tiny.save(tmp_path / "photos/a.png", SMALL).parent
    project, random = open_project(source, tmp_path / "project"), np.random.default_rng(seed)
    project.draft_window(1, np.tri(*project.window(1).window.shape, dtype=np.uint8))
    project.paint(stroke(project, [(20.3, 20.3), (190.3, 170.3)]))
    user = (Gis if kind == "mosaic" else Labelme)(project)
    kills = 0
    for number in range(1, 21):
        if random.random() < 0.4:
            user.add(number)
        project.refresh()
        before, edit = state(project), random_edit(project, random)
        if random.random() < 0.5:
            with suppress(InvalidEditError):
                edit(project)
                if state(project) != before and random.random() < 0.3:
                    project.history.undo()
                    assert state(project) == before
            allowed = [state(project)]
        else:
            twin = open_project(source, shutil.copytree(project.folder, tmp_path / f"{number}"))
            with suppress(InvalidEditError):
                edit(twin)
            killer.append(random.integers(5))
            try:
                with suppress(InvalidEditError):
                    edit(project)
                allowed = [state(twin)]
            except Killed:
                allowed, kills = [before, state(twin)], kills + 1
                if random.random() < 0.5:
                    user.add(100 + number)
            killer.clear()
            project = open_project(source, project.folder)
        assert any(same(state(project), one) for one in allowed), number
        user.require_whole()
    assert kills >= 3


def same(one, other):
    """Compare two states, but for the first pixels, which the user's features reach."""
    return one[0] == other[0] and one[1][1000:] == other[1][1000:] and one[2:] == other[2:]
