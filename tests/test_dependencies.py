"""What `pyproject.toml` says that the package needs."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests import tiny

PROJECT = tomllib.loads((tiny.ROOT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]
DECLARED = {
    canonicalize_name(requirement.name): requirement.specifier
    for group in (PROJECT["dependencies"], EXTRAS["dask"], EXTRAS["label"], EXTRAS["onnx"])
    for requirement in map(Requirement, group)
}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


def test_every_imported_package_is_declared():
    modules = {name for path in (tiny.ROOT / "agriuq").rglob("*.py") for name in imported(path)}
    providers = packages_distributions()
    for module in modules - {"agriuq", *sys.stdlib_module_names}:
        assert DECLARED.keys() & set(map(canonicalize_name, providers[module])), module


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("affine", "2.4.0"),
        ("numpy", "2.1.3"),
        ("onnxscript", "0.5.0"),
        ("opencv-python-headless", "4.10.0.82"),
        ("pyogrio", "0.10.0"),
        ("timm", "1.0.20"),
        ("typer", "0.20.1"),
    ],
)
def test_a_version_that_is_known_to_fail_is_not_allowed(name, version):
    assert version not in DECLARED[name]
