"""`vkinfer run` on many files, on tiles and on raw frames."""

import contextlib
import json
import os
import pty
import subprocess

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper
from PIL import Image

from tests.client import models
from tests.client.references import FFMPEG, convert, noise
from tests.support.jobs import reference_session

ANY_SIZE = [1, 3, "height", "width"]


def upscaler(folder, shape=ANY_SIZE):
    """Doubles a picture, and sees two pixels far."""
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["t"], pads=[2] * 4),
        helper.make_node("DepthToSpace", ["t"], ["y"], blocksize=2),
    ]
    weights = np.random.default_rng(0).uniform(-1, 1.3, (12, 3, 5, 5)).astype("f4") / 12
    ports = [models.port("x", shape)], [models.port("y", [1, 3, "rows", "columns"])]
    return models.save(folder / "upscaler.onnx", nodes, *ports, w=weights)


def upscaled(model, pixels):
    tensor = pixels.transpose(2, 0, 1)[None] / np.float32(255)
    (result,) = reference_session(onnx.load(model)).run(None, {"x": tensor})
    return np.clip(result[0].transpose(1, 2, 0) * 255, 0, 255)


def command(daemon, *arguments):
    return list(map(str, [daemon.build / "vkinfer", "--socket", daemon.socket, "run", *arguments]))


@pytest.fixture
def album(tmp_path):
    """In the order of their names. Some share a stem."""
    folder = tmp_path / "album"
    (folder / "inner").mkdir(parents=True)
    (folder / ".hidden").write_text("not a picture")
    names = ["2.png", "10.png", "A.PNG", "a.jpg", "a.png", "new\nline.png"]
    for seed, name in enumerate(names):
        Image.fromarray(noise(9 + seed % 2, 14, 3, seed=seed)).save(folder / name)
    return [folder / name for name in names]


def test_folder_with_bad_files(daemon, tmp_path, album):
    folder = album[0].parent
    (folder / "3.png").write_bytes(album[0].read_bytes()[:100])
    (folder / "4.png").symlink_to("nowhere")
    model = upscaler(tmp_path)
    done = daemon.cli("run", model, folder, "-o", tmp_path / "out", "--jobs", 3, "--json")

    assert done.returncode == 1
    assert "3.png: damaged PNG" in done.stderr
    assert "4.png: cannot open" in done.stderr
    assert "2 of 8 files failed" in done.stderr
    reply = json.loads(done.stdout)
    good = [entry for entry in reply["results"] if "error" not in entry]
    assert (reply["failed"], [entry["input"] for entry in good]) == (2, list(map(str, album)))
    assert len(os.listdir(tmp_path / "out")) == len(album)
    for entry in good:
        expected = upscaled(model, np.asarray(Image.open(entry["input"])))
        assert_allclose(Image.open(entry["outputs"][0]["file"]), expected, atol=0.51)


def test_files_are_ranked_and_saved(daemon, tmp_path):
    colours = np.eye(3, dtype=np.uint8)[[2, 0, 1, 1, 0, 2, 0]] * 255
    files = [tmp_path / f"{9 - index}.png" for index in range(len(colours))]
    for file, colour in zip(files, colours, strict=True):
        Image.new("RGB", (5, 4), tuple(colour)).save(file)
    nodes = [helper.make_node("Flatten", ["x"], ["y"])]
    ports = [models.port("x", [1, 3, 1, 1])], [models.port("y", [1, 3])]
    model = models.save(tmp_path / "colour.onnx", nodes, *ports)

    lines = daemon.cli("run", model, *files, "--top", 1).stdout.splitlines()[: len(files)]
    found = [(line.split(":")[0], int(line.split()[-1])) for line in lines]
    assert found == list(zip(map(str, files), colours.argmax(axis=1), strict=True))
    daemon.json("run", model, *files, "--range", 255, "-o", tmp_path / "out")
    saved = [np.load(tmp_path / "out" / f"{file.stem}.npy")[0] for file in files]
    assert_allclose(saved, colours, atol=1e-3)


def test_inputs_are_not_overwritten(daemon, tmp_path, album):
    before = [file.read_bytes() for file in album]
    done = daemon.cli("run", upscaler(tmp_path), "-i", album[0].parent, "-o", album[0].parent)
    assert "2.png, which is an input" in done.stderr
    assert [file.read_bytes() for file in album] == before


def test_progress_is_for_terminals(daemon, tmp_path, album):
    arguments = command(daemon, upscaler(tmp_path), *album)
    assert subprocess.run(arguments, capture_output=True, check=True).stderr == b""
    screen, terminal = pty.openpty()
    subprocess.run(arguments, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as stream, contextlib.suppress(OSError):
        while piece := stream.read(4096):
            shown += piece
    assert b"[############            ]  50%  3 of 6" in shown
    assert shown.endswith(b"\r\x1b[K")


@pytest.mark.parametrize("size", [(53, 41), (17, 70), (16, 16), (9, 5)])
def test_tiles_equal_the_whole(daemon, tmp_path, size):
    model, pixels = upscaler(tmp_path), noise(*size, 3)
    Image.fromarray(pixels).save(tmp_path / "x.png")
    daemon.json("run", model, tmp_path / "x.png", "-o", tmp_path / "y.png", "--tile", 16)
    assert_allclose(Image.open(tmp_path / "y.png"), upscaled(model, pixels), atol=0.51)


def test_tiles_of_a_fixed_size(daemon, tmp_path):
    """The picture is lower than a tile, so its last row is repeated."""
    pixels = noise(10, 45, 3)
    Image.fromarray(pixels).save(tmp_path / "x.png")
    expected = upscaled(upscaler(tmp_path), np.pad(pixels, ((0, 6), (0, 0), (0, 0)), "edge"))
    model = upscaler(tmp_path, [1, 3, 16, 16])
    daemon.json("run", model, tmp_path / "x.png", "-o", tmp_path / "out", "--tile", 512)
    assert_allclose(Image.open(tmp_path / "out/x.png"), expected[:20], atol=0.51)


def test_tiles_that_disagree_fade_into_each_other(daemon, tmp_path):
    """Each tile takes its own mean away, so that the two differ by 64 levels where they meet."""
    nodes = [
        helper.make_node("GlobalAveragePool", ["x"], ["mean"]),
        helper.make_node("Sub", ["x", "mean"], ["t"]),
        helper.make_node("Add", ["t", "half"], ["y"]),
    ]
    ports = [models.port("x", ANY_SIZE)], [models.port("y", ANY_SIZE)]
    model = models.save(tmp_path / "m.onnx", nodes, *ports, half=np.float32([128 / 255]))
    Image.fromarray(np.tile(np.arange(0, 192, 2, np.uint8), (4, 1))).save(tmp_path / "x.png")
    daemon.json("run", model, tmp_path / "x.png", "-o", tmp_path / "y.png", "--tile", 64)
    steps = np.diff(np.asarray(Image.open(tmp_path / "y.png"), int), axis=1)
    assert (steps.min(), steps.max()) == (2 - 64 // 8, 2)


def test_between_two_ffmpegs(daemon, tmp_path):
    model, raw = upscaler(tmp_path), ["-f", "rawvideo", "-pix_fmt", "rgb24"]
    decode = [*FFMPEG, "-f", "lavfi", "-i", "testsrc=size=45x31", "-frames:v", "9", *raw, "-"]
    encode = [*FFMPEG, *raw, "-s", "90x62", "-i", "pipe:", tmp_path / "%d.png"]
    with (
        subprocess.Popen(decode, stdout=subprocess.PIPE) as decoder,
        subprocess.Popen(encode, stdin=subprocess.PIPE) as encoder,
    ):
        arguments = command(daemon, model, "--raw", "45x31", "-o", "-", "--jobs", 3)
        subprocess.run(arguments, stdin=decoder.stdout, stdout=encoder.stdin, check=True)
    frames = np.frombuffer(subprocess.check_output(decode), np.uint8).reshape(9, 31, 45, 3)
    for number, frame in enumerate(frames, 1):
        assert_allclose(Image.open(tmp_path / f"{number}.png"), upscaled(model, frame), atol=0.51)


def test_nv12_frames_of_an_odd_size(daemon, tmp_path):
    """Each 2x2 block has one colour, so the frame comes back but for rounding."""
    pixels = noise(4, 6, 3).repeat(2, 0).repeat(2, 1)
    scale = "out_color_matrix=bt709:out_range=pc:flags=area"
    even = convert(pixels, (12, 8), "rgb24", "nv12", scale).reshape(12, 12)
    frame = even[:7, :11].tobytes() + even[8:].tobytes()
    options = ["--raw", "11x7", "--pixel-format", "nv12", "--matrix", "bt709", "--full-range"]
    arguments = command(daemon, models.identity(tmp_path, ANY_SIZE), *options, "-o")

    subprocess.run([*arguments, tmp_path / "out"], input=frame * 2, check=True)
    assert_allclose(np.int32(Image.open(tmp_path / "out/000002.png")), pixels[:7, :11], atol=2)
    back = subprocess.check_output([*arguments, "-"], input=frame)
    assert_allclose(list(back), list(frame), atol=1)


def test_half_a_frame(daemon, tmp_path):
    frames = noise(3, 4, 6, 3).tobytes()
    arguments = command(daemon, models.identity(tmp_path, ANY_SIZE), "--raw", "6x4", "-o", "-")
    done = subprocess.run(arguments, input=frames[:-10], capture_output=True, check=False)
    assert done.returncode == 1
    assert b"frame 000003: the input ends after 62 of its 72 bytes" in done.stderr
    assert_array_equal(done.stdout, frames[:144])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-o", "x.png"], "-o names a folder"),
        (["-o", "-"], "need --raw"),
        (["--raw", "4x4"], "neither files"),
        (["--raw", "4"], "1920x1080"),
        (["--tile", 8], "--tile makes pictures"),
        (["--tile", 8, "--overlap", 5, "-o", "out"], "more than half"),
        (["--std", 0], "cannot be 0"),
    ],
)
def test_mistakes_stop_a_series(daemon, tmp_path, album, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    done = daemon.cli("run", "--json", upscaler(tmp_path), *album, *options)
    assert (done.returncode, done.stderr.count(cause)) == (2, 1)
    assert json.loads(done.stdout)["error"]["code"] == "usage"
