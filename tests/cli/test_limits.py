import struct
import zlib

import numpy as np
import pytest

from tests import tiny


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data: " + "[" * 10**5, "nested over 20 levels"),
        ("#" * 2**21, "over 1 MB"),
        ("seed: " + "9" * 10**4, "holds a bad value"),
        (
            "data: {root: ., classes: [" + ",".join(f"c{n}" for n in range(256)) + "]}",
            "at most 255",
        ),
        ("data: {root: .}\nmethod: {members: 129}", "less than or equal to 128"),
        ("data: {root: .}\npredict: {tile: 4097}", "less than or equal to 4096"),
    ],
    ids=["nesting", "size", "number", "classes", "members", "tile"],
)
def test_a_config_past_a_limit_is_refused_in_a_few_lines(text, message, tmp_path):
    (tmp_path / "c.yaml").write_text(text)
    refusal = tiny.cli("train", tmp_path / "c.yaml", "--out", tmp_path / "run", expect=2).err
    assert message in refusal and len(refusal) < 500


def test_a_photo_is_refused_by_the_size_in_its_header(run, tmp_path):
    path = tiny.save(tmp_path / "a.png", np.zeros((1, 1, 4), np.uint8))
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    assert "over 250 megapixels" in tiny.cli("predict", run, path, "--out", tmp_path, expect=2).err
