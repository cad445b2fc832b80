"""Buffers, images and events in the Python package, and its life past a restart of the daemon."""

import fcntl
import gc
import os
import signal

import numpy as np
import onnx
import pytest

from tests.client import models
from tests.support.daemon import start_daemon
from tests.support.jobs import reference_session

KINDS = ("host", "shared", "device")


@pytest.fixture(scope="module")
def client(vkinfer):
    return vkinfer.Client()


def raises(vkinfer, code, text, function, *arguments, **keywords):
    with pytest.raises(vkinfer.Error, match=text) as caught:
        function(*arguments, **keywords)
    assert caught.value.code == vkinfer.ErrorCode[code]


def expected_y(path, x):
    return reference_session(onnx.load(path)).run(["y"], {"x": x})[0]


def test_two_sessions_chain_on_the_device(vkinfer, client, tmp_path):
    path, x = models.dense(tmp_path), models.rows(3)
    first = vkinfer.InferenceSession(path, client=client)
    second = vkinfer.InferenceSession(models.identity(tmp_path, [3, 10]), client=first.client)
    source = client.tensor(x.shape, kind="shared")
    between = client.buffer(1024).tensor((3, 10), offset=256)
    job = first.bind({"x": source}, {"y": between})

    with source.lock("w") as array:
        array[...] = x
    event = job.submit(after=[between.fill(np.nan, wait=False)])
    [y] = second.run(None, {"x": between})
    assert event.done()
    np.testing.assert_allclose(y, expected_y(path, x), atol=1e-4)
    np.testing.assert_array_equal(between.read(), y)

    with source.lock("w"):
        refused = job.submit()
        raises(vkinfer, "BUSY", "locked", refused.wait)
    raises(vkinfer, "BUSY", "waits for", job.run, after=[refused])
    stranger = vkinfer.InferenceSession(path)
    raises(vkinfer, "INVALID_ARGUMENT", "another client", stranger.run, None, {"x": source})


@pytest.mark.parametrize("kind", KINDS)
def test_fills_copies_and_reads(vkinfer, client, kind):
    data = np.random.default_rng(0).integers(-999, 999, (300, 70), np.int16)
    tensor = client.buffer(data.nbytes + 5, kind).tensor(data.shape, np.int16, offset=3)
    other = client.tensor(data.shape, np.int16)
    tensor.buffer.fill(b"ab")
    other.write(data, wait=False)
    tensor.copy_from(other, wait=False)
    found = np.zeros_like(data)
    tensor.read_into(found, wait=False).wait()
    np.testing.assert_array_equal(found, data)
    assert tensor.buffer.read().tobytes() == b"aba" + data.tobytes() + b"ba"

    raises(vkinfer, "INVALID_ARGUMENT", "found float32", tensor.write, data.astype(np.float32))
    raises(vkinfer, "INVALID_ARGUMENT", "the data 1", tensor.write, b"x")
    raises(vkinfer, "INVALID_ARGUMENT", "do not fit", tensor.buffer.tensor, data.shape, "i2", 6)
    raises(vkinfer, "INVALID_ARGUMENT", "negative", tensor.buffer.tensor, (1,), offset=-1)


@pytest.mark.parametrize(
    ("name", "pixel"), [("r8", 7), ("bgr8", (1, 2, 3)), ("rgba16f", 0.5), ("rgba32f", (1, 2, 3, 4))]
)
def test_images_have_padded_rows(client, name, pixel):
    padded = client.image(name, 5, 3, "shared", pitches=[96])
    packed = client.image(name, 5, 3)
    packed.fill(pixel)
    padded.copy_from(packed)
    with padded.lock("r") as [rows]:
        assert (rows.shape, rows.strides[0], rows.flags.writeable) == (packed.shape, 96, False)
        assert (rows == pixel).all()
    assert np.count_nonzero(padded.buffer.read().view(padded.dtype)) == rows.size


def test_an_image_on_the_device_is_a_picture(vkinfer, client, tmp_path):
    session = vkinfer.InferenceSession(models.identity(tmp_path, [1, 3, 3, 5]), client=client)
    frame = client.image("nv12", 5, 3, "shared", pitches=[8, 8])
    on_device = client.image("nv12", 5, 3)
    with frame.lock("w") as [luma, chroma]:
        luma[...] = np.arange(15).reshape(3, 5) * 17
        chroma[...] = 128
    assert chroma.shape == (2, 3, 2)
    on_device.copy_from(frame, wait=False)
    [y] = session.run(None, {"x": vkinfer.Picture(on_device, full_range=True)})
    np.testing.assert_allclose(y[0], [np.arange(15).reshape(3, 5) / 15] * 3, atol=1e-3)


@pytest.mark.parametrize("kind", [*KINDS, "exportable"])
def test_images_of_any_kind_are_inputs_and_outputs(vkinfer, client, tmp_path, kind):
    if kind == "exportable" and "external_memory" not in client.status()["device"]["features"]:
        pytest.skip("the device shares no memory")
    session = vkinfer.InferenceSession(models.identity(tmp_path, [1, 3, 3, 5]), client=client)
    options = {"exportable": True} if kind == "exportable" else {"kind": kind}
    buffer = client.buffer(256, **options)
    source = buffer.image("rgb8", 5, 3, pitches=[17], offsets=[1])
    target = buffer.image("bgr8", 5, 3, pitches=[19], offsets=[101])
    job = session.bind({"x": source}, {"y": target})
    for seed in range(2):
        pixels = np.random.default_rng(seed).integers(1, 256, source.shape, np.uint8)
        buffer.fill(0, wait=False)
        source.write(pixels, wait=False)
        event = job.submit()
        np.testing.assert_array_equal(target.read(after=[event]), pixels[..., ::-1])
        assert np.count_nonzero(buffer.read()) == 2 * pixels.size
    raises(vkinfer, "INVALID_ARGUMENT", "has no shape", session.run, None, {"x": buffer})


def test_objects_keep_what_they_need_alive(vkinfer):
    fd = os.memfd_create("frames", os.MFD_ALLOW_SEALING)
    os.write(fd, b"frames")
    fcntl.fcntl(fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
    with vkinfer.Client().adopt(fd, 6).image("r8", 3, 2).buffer.lock() as data:
        os.close(fd)
    event = vkinfer.Client().buffer(1 << 20).fill(1, wait=False)
    gc.collect()
    assert data.tobytes() == b"frames"
    event.wait()


def test_device_memory_is_shared_between_clients_and_never_locked(vkinfer, client):
    raises(vkinfer, "INVALID_ARGUMENT", "copy to it", client.buffer(4).lock().__enter__)
    planes = {"fds": [0], "pitches": [64], "offsets": [0], "modifier": 0x1234}
    raises(vkinfer, "UNSUPPORTED", "dma.buf|modifier", client.import_image, "r8", 4, 4, **planes)
    if "external_memory" not in client.status()["device"]["features"]:
        pytest.skip("the device shares no memory")
    ours = client.buffer(4096, exportable=True)
    memory = ours.export()
    theirs = vkinfer.Client().import_buffer(memory)
    os.close(memory.fd)
    ours.fill(b"ours")
    assert theirs.read().tobytes() == b"ours" * 1024
    assert memory.device_uuid.hex() == client.status()["device"]["uuid"].replace("-", "")


def test_a_session_outlives_its_daemon(vkinfer, daemon_config, tmp_path):
    path, x = models.dense(tmp_path), models.rows(3)
    expected = expected_y(path, x)
    onnx.save(onnx.load(path), path, save_as_external_data=True, size_threshold=0)
    socket = tmp_path / "socket"

    with start_daemon(config=daemon_config) as first:
        socket.symlink_to(first.socket)
        session = vkinfer.InferenceSession(path, socket=socket)
        shared = session.shared_array(x.shape)
        job = session.bind({"x": shared})
        lost = session.client.tensor(x.shape)
        first.process.send_signal(signal.SIGSTOP)
        event = job.submit()
        raises(vkinfer, "TIMEOUT", "not finished", event.wait, 1)
        first.process.kill()
        raises(vkinfer, "DISCONNECTED", "lost the connection", event.wait)
    raises(vkinfer, "DISCONNECTED", "no daemon answers", job.run)

    with start_daemon(config=daemon_config) as second:
        socket.unlink()
        socket.symlink_to(second.socket)
        shared[...] = x
        job.run()
        np.testing.assert_allclose(job.outputs["y"], expected, atol=1e-4)
        raises(vkinfer, "BUFFER_LOST", "make another", session.run, None, {"x": lost})
