"""The command line's own limits."""

import io
import struct
import zlib

import pytest
from PIL import Image

from tests.client import models
from tests.limits.capped import refusal


def vast_png():
    """Only its header says so."""
    file = io.BytesIO()
    Image.new("L", (1, 1)).save(file, "PNG")
    data = file.getvalue()
    header = b"IHDR" + struct.pack(">II", 16385, 16384) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


def jpeg_of_many_scans():
    file = io.BytesIO()
    Image.new("L", (8, 8)).save(file, "JPEG", progressive=True)
    start_of_scan, end = b"\xff\xda", b"\xff\xd9"
    before, _, last_scan = file.getvalue().removesuffix(end).rpartition(start_of_scan)
    return before + (start_of_scan + last_scan) * 500 + end


@pytest.mark.parametrize(
    ("make", "words"), [(vast_png, "268435456 pixels"), (jpeg_of_many_scans, "500 scans")]
)
def test_picture(daemon, tmp_path, make, words):
    (tmp_path / "picture").write_bytes(make())
    with refusal(daemon, words) as runner:
        runner.run(models.identity(tmp_path, [1, 1, "h", "w"]), {"x": tmp_path / "picture"})


@pytest.mark.parametrize(
    ("command", "option", "limit"),
    [("run", "--jobs", 64), ("bench", "--clients", 1024), ("bench", "--seconds", 3600)],
)
def test_option(daemon, command, option, limit):
    result = daemon.cli(command, "model.onnx", option, limit + 1)
    assert result.returncode == 2
    assert str(limit) in result.stderr
