import os

import pytest
import shapely
from rasterio.crs import CRS

from agriuq.geo.vector_reading import list_layers, read_layer
from agriuq.geo.vector_writing import as_column, field_names, write_layer, writing_layer

BOX, UTM = shapely.box([500_000], 0, 500_001, 1), CRS.from_epsg(32632)


@pytest.mark.parametrize("suffix", [".shp", ".gpkg", ".geojson"])
@pytest.mark.parametrize(
    "name", ["wow!field", "a;b", "(1) field", "#3", "gpkg_1", "a.b?", "yes!/field", "поле é"]
)
def test_a_layer_of_any_name_is_written_and_read_at_that_name(name, suffix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_layer(tmp_path / f"field{suffix}", BOX, UTM, {"n": as_column([7])})
    other_field = {path: path.read_bytes() for path in tmp_path.iterdir()}
    path = tmp_path / f"out/{name}{suffix}"
    path.parent.mkdir(parents=True)
    with writing_layer(path, UTM) as append:
        for number in (1, 2):
            append(BOX, {"n": as_column([number])})
    (layer,) = list_layers(path)
    assert read_layer(layer).columns["n"].tolist() == [1, 2]
    assert layer.name.removeprefix("layer_") == path.stem
    assert {file.stem for file in path.parent.iterdir()} == {path.stem}
    assert {f: f.read_bytes() for f in tmp_path.iterdir() if f.is_file()} == other_field


def test_a_layer_with_a_latin_1_name_is_read(tmp_path):
    write_layer(tmp_path / "a.gpkg", BOX, UTM, {"n": as_column([7])})
    try:
        path = (tmp_path / "a.gpkg").rename(tmp_path / os.fsdecode(b"M\xfcller.gpkg"))
    except (OSError, UnicodeError):
        pytest.skip("this file system takes only UTF-8")
    assert read_layer(*list_layers(path)).columns["n"].tolist() == [7]


def test_columns_that_differ_only_in_case_get_names_of_their_own():
    assert field_names(["Weed", "weed", "weed_2", "WEED"]) == ["Weed", "weed_3", "weed_2", "WEED_4"]
