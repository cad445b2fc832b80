"""Requests past a limit are refused by name, cheaply, and service goes on."""

import base64
from contextlib import closing

import pytest
from onnx import TensorProto
from onnx.helper import make_node

from tests.interfaces.peer import LENGTH, Peer, sealed_memory
from tests.interfaces.schema import Schema
from tests.limits.capped import MIB, X, capped_daemon, field, little_cost, refusal
from tests.support.jobs import make_model

DEVICE_BUFFER, R8 = 2, 1
INPUT = {"name": "x", "dtype": TensorProto.FLOAT, "shape": [1]}


@pytest.fixture(scope="module")
def schema():
    return Schema()


def greeted(schema, daemon):
    peer = Peer(schema, daemon.socket)
    assert peer.ask(hello={"version": 1}).HasField("hello")
    return closing(peer)


@pytest.fixture
def peer(schema, daemon):
    with little_cost(daemon), greeted(schema, daemon) as connected:
        yield connected


@pytest.fixture
def model():
    return make_model([make_node("Neg", ["x"], ["y"])], {"x": X}, ["y"])


def load(peer, model, folder):
    path = folder / "model.onnx"
    path.write_bytes(model.SerializeToString())
    with path.open("rb") as file:
        return peer.ask(file.fileno(), load={})


def new_buffer(peer, **options):
    return peer.ask(register_buffer={"bytes": 4096, "kind": DEVICE_BUFFER, **options})


def expect_refusal_after(count, words, request):
    for _ in range(count):
        assert request().error.text == ""
    assert words in request().error.text


HELLO_FEATURES, REQUEST_HELLO = 3, 3
TINY_STRINGS = b"\x08\x01" + field(
    REQUEST_HELLO, b"\x08\x01" + field(HELLO_FEATURES, b"") * 2_000_000
)


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (LENGTH.pack((1 << 32) - 1), "4194304"),
        (LENGTH.pack(len(TINY_STRINGS)) + TINY_STRINGS, "once unpacked"),
    ],
    ids=["bytes", "unpacked"],
)
def test_message(peer, frame, words):
    assert words in peer.exchange(frame).error.text


def test_descriptors_of_a_frame(peer):
    with sealed_memory(1) as memory:
        assert "128" in peer.ask(*[memory] * 129, load={}).error.text


def test_unfinished_loads(peer, model, tmp_path):
    weight = model.graph.initializer.add(name="w", data_type=TensorProto.FLOAT)
    weight.data_location = TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="w")
    expect_refusal_after(16, "16 unfinished loads", lambda: load(peer, model, tmp_path))


ABOUT_A_MODEL = {
    "4096 inputs": lambda model: {"run": {"model": model, "inputs": [INPUT] * 4097}},
    "1000 repeats": lambda model: {"profile": {"shapes": {"model": model}, "repeats": 1001}},
    "127 bytes": lambda model: {"store_add": {"model": model, "name": "n" * 128}},
    "64 sets of shapes": lambda model: {
        "store_add": {"model": model, "name": "n", "warm": [{"model": model}] * 65}
    },
}


@pytest.mark.parametrize("words", ABOUT_A_MODEL)
def test_request_about_a_model(peer, model, tmp_path, words):
    handle = load(peer, model, tmp_path).load.model
    assert words in peer.ask(**ABOUT_A_MODEL[words](handle)).error.text


def test_exportable_buffers(peer):
    first = new_buffer(peer, exportable=True)
    if "export" in first.error.text:
        pytest.skip(first.error.text)
    expect_refusal_after(255, "256 exportable", lambda: new_buffer(peer, exportable=True))


def test_pattern(peer):
    target = {"buffer": new_buffer(peer).register_buffer.handle, "bytes": 257}
    fill = {"target": target, "pattern": base64.b64encode(bytes(257)).decode()}
    assert "256 bytes" in peer.ask(fill=fill).error.text


def test_side_of_an_image(peer):
    buffer = new_buffer(peer, bytes=MIB).register_buffer.handle
    image = {"buffer": buffer, "format": R8, "width": 1, "height": 32769}
    source = {"image": image | {"planes": [{"offset": 0, "pitch": 1}]}}
    assert "32768 a side" in peer.ask(copy={"source": source}).error.text


@pytest.mark.exhaustive
def test_locks(peer):
    with sealed_memory(4096) as memory:
        buffer = peer.ask(memory, register_buffer={"bytes": 4096}).register_buffer.handle
    lock = {"buffer": buffer, "read": True}
    expect_refusal_after(65536, "locked 65536 times", lambda: peer.ask(lock=lock))


@pytest.mark.exhaustive
def test_stored_models(schema, daemon_config, model, tmp_path):
    with capped_daemon(daemon_config) as daemon, greeted(schema, daemon) as peer:
        handle = load(peer, model, tmp_path).load.model
        expect_refusal_after(
            4096,
            "4096 models",
            lambda: peer.ask(store_add={"model": handle, "name": f"n{peer.last_id}"}),
        )


def test_a_users_mapped_memory(schema, daemon_config):
    config = daemon_config + "[access]\nlimit_owner = yes\nuser_mapped_bytes = 3M\n"
    with (
        capped_daemon(config) as daemon,
        greeted(schema, daemon) as first,
        greeted(schema, daemon) as second,
        sealed_memory(2 * MIB) as memory,
    ):
        request = {"register_buffer": {"bytes": 2 * MIB}}
        handle = first.ask(memory, **request).register_buffer.handle
        assert "user_mapped_bytes" in second.ask(memory, **request).error.text
        first.ask(release={"handle": handle})
        assert second.ask(memory, **request).HasField("register_buffer")


def cache_with(entry, count):
    entries = ",".join([entry] * count)
    return f'{{"format": "vkinfer-tuning", "version": 1, "entries": [{entries}]}}'


@pytest.mark.parametrize(
    ("make", "words", "code"),
    [
        (lambda: " " * (64 * MIB + 1), "limit", "limit"),
        (lambda: cache_with("{}", 100_001), "limit is 100000", "limit"),
        (lambda: cache_with("0", 30 * MIB), "limit", "limit"),
        (lambda: "[" * MIB, "tuning cache", "invalid_argument"),
    ],
    ids=["bytes", "entries", "tiny_entries", "nesting"],
)
def test_imported_cache(daemon, tmp_path, make, words, code):
    path = tmp_path / "cache.json"
    path.write_text(make())
    with refusal(daemon, words, code) as runner:
        runner.command("cache", "import", path)
    assert daemon.json("cache", "list")["entries"] == []
