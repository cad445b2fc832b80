"""Programs that were built against a release keep working: interfaces may only grow."""

import json
from contextlib import closing

import pytest
from google.protobuf.json_format import MessageToDict, ParseDict

from tests.interfaces.conversation import MEMORY_BYTES
from tests.interfaces.peer import Peer, sealed_memory
from tests.interfaces.schema import Schema
from tests.interfaces.symbols import exported_symbols
from tests.support.daemon import BUILD, SOURCE

RELEASES = sorted(path.name for path in (SOURCE / "tests/fixtures").iterdir())


@pytest.fixture(params=RELEASES)
def release(request):
    return SOURCE / "tests/fixtures" / request.param / "interfaces"


@pytest.fixture(scope="module")
def schema():
    return Schema()


def entries(path):
    found = [json.loads(line) for line in path.read_text().splitlines()]
    assert found
    return found


def as_dict(message):
    return MessageToDict(message, preserving_proto_field_name=True)


def test_symbols(release):
    released, exported = set((release / "symbols.txt").read_text().split()), exported_symbols(BUILD)
    assert released and released <= set(exported)
    assert all(name.startswith("vki_") for name in exported)


def test_messages(release, schema):
    for entry in entries(release / "messages.jsonl"):
        if "enum" in entry:
            values = schema.file.enum_types_by_name[entry["enum"]].values
            assert entry["values"].items() <= {(value.name, value.number) for value in values}
            continue
        name, data = entry["message"], bytes.fromhex(entry["bytes"])
        message = schema.decode(name, data)
        assert as_dict(message) == entry["fields"], name
        assert ParseDict(entry["fields"], schema.new(name)).SerializeToString() == data, name
        for field, default in entry.get("defaults", {}).items():
            assert getattr(message, field) == default, name


def part_like(found, expected):
    """`found` without the fields that `expected` lacks."""
    if isinstance(found, dict):
        return {key: part_like(found[key], expected[key]) for key in expected if key in found}
    if isinstance(found, list) and len(found) == len(expected):
        return list(map(part_like, found, expected))
    return found


def test_conversation(release, schema, daemon):
    with (
        closing(Peer(schema, daemon.socket)) as peer,
        (release / "conversation.onnx").open("rb") as model,
        sealed_memory(MEMORY_BYTES) as memory,
    ):
        files = {None: [], "model": [model.fileno()], "memory": [memory]}
        for turn in entries(release / "conversation.jsonl"):
            reply = as_dict(peer.exchange(bytes.fromhex(turn["frame"]), files[turn["file"]]))
            assert ("error" in reply) == ("error" in turn["reply"]), reply
            assert part_like(reply, turn["reply"]) == turn["reply"]
    daemon.json("rm", "scale")
