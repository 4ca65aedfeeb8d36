"""What keeps the package easy to find one's way in."""

import ast
import re
import subprocess
import sys
from collections import Counter

from tests import tiny

PACKAGE = tiny.ROOT / "agriuq"


def type_names(path):
    for node in ast.parse(path.read_text("utf-8")).body:
        if isinstance(node, ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            yield node.targets[0].id


def test_a_type_name_has_one_meaning():
    counts = Counter(name for path in PACKAGE.rglob("*.py") for name in type_names(path))
    assert counts["Run"] == 1
    assert not [name for name, n in counts.items() if n > 1 and re.match("[A-Z]+[a-z]", name)]


def test_the_architecture_page_names_every_folder_and_only_files_that_exist():
    text = (tiny.ROOT / "docs/architecture.md").read_text("utf-8")
    for folder in PACKAGE.rglob("*/__init__.py"):
        assert f"{folder.parent.name}/" in text
    files = re.findall(r"`([\w/]+\.py)`", text)
    assert len(files) > 30
    for name in files:
        assert (tiny.ROOT / name).exists() or any(PACKAGE.rglob(name)), name


def test_predict_starts_without_the_libraries_of_counting():
    script = "import sys, agriuq.mapping.batch; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "agriuq.counting.splitting" in loaded
    assert not {"scipy.stats", "scipy.ndimage", "skimage.segmentation"} & set(loaded)
