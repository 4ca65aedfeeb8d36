import hashlib
from pathlib import Path

import pytest

from agriuq.config.schema import PredictConfig
from agriuq.digests import bytes_digest, digest, file_digest


def test_a_digest_depends_on_names_and_values_and_not_on_their_order_or_on_none():
    first = digest(tile=512, file=Path("a/b\udcff.tif"))
    assert first == digest(new_key=None, file="a/b\udcff.tif", tile=512)
    assert len({first, digest(tile=512), digest(overlap=512), digest(tile="512")}) == 4


def test_a_whole_config_is_refused():
    with pytest.raises(TypeError, match="PredictConfig"):
        digest(config=PredictConfig())


def test_bytes_and_files_get_their_plain_sha256(tmp_path):
    (tmp_path / "file").write_bytes(b"crop")
    expected = hashlib.sha256(b"crop").hexdigest()
    assert file_digest(tmp_path / "file") == bytes_digest(b"cr", b"op") == expected
