"""vkinfer-kserve, from NVIDIA's tritonclient and from plain HTTP."""

import gzip
import http.client
import json
import re
import shutil
import signal
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import tritonclient.http as triton
from onnx.helper import make_node
from tritonclient.utils import InferenceServerException

from tests.gateways.triton import DENSE, call, connect_triton, expected, gauge, inputs_of
from tests.support.daemon import SOURCE, start_daemon, wait_for
from tests.support.gateway import (
    PATIENCE_SECONDS,
    kserve_command,
    make_certificate,
    start_gateway,
    store_model,
)
from tests.support.jobs import declare, make_model

RANDOM = np.random.default_rng(0)
INFER = "/v2/models/dense/infer"
ROW = {"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [1, -2, 3.5, 0]}
RAW = {"name": "x", "datatype": "FP32", "shape": [1, 4], "parameters": {"binary_data_size": 16}}
MIB = 1 << 20


def make_echo(arrays):
    nodes = [make_node("Identity", [name], [f"{name}.out"]) for name in arrays]
    return make_model(nodes, arrays, [f"{name}.out" for name in arrays], symbolic=True)


@pytest.fixture(scope="module")
def stocked(daemon):
    store_model(daemon, "dense", DENSE)
    return daemon


@pytest.fixture(scope="module")
def gateway(stocked):
    with start_gateway(*kserve_command(stocked.socket)) as running:
        yield running


@pytest.fixture
def client(gateway):
    with connect_triton(gateway.address) as connected:
        yield connected


def raw_socket(gateway):
    host, port = gateway.address.split(":")
    return socket.create_connection((host, int(port)), PATIENCE_SECONDS)


def test_health_and_metadata(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("dense")
    assert client.is_model_ready("dense", "1")
    assert not client.is_model_ready("dense", "10")
    assert not client.is_model_ready("absent")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert {
        "name": "dense",
        "version": "1",
        "state": "READY",
    } in client.get_model_repository_index()
    metadata = client.get_model_metadata("dense")
    assert metadata["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 4]}]
    assert [output["name"] for output in metadata["outputs"]] == ["y", "negated"]
    config = client.get_model_config("dense")
    assert config["input"] == [{"name": "x", "data_type": "TYPE_FP32", "dims": [-1, 4]}]
    with pytest.raises(InferenceServerException, match="absent"):
        client.get_model_metadata("absent")


@pytest.mark.parametrize(("rows", "binary"), [(3, False), (3, True), (0, True), (100_000, True)])
def test_inference_agrees_with_onnx_runtime(client, rows, binary):
    x = RANDOM.standard_normal((rows, 4), np.float32)
    inputs = inputs_of({"x": x}, binary)
    wanted = [
        triton.InferRequestedOutput("negated", binary_data=True),
        triton.InferRequestedOutput("y", binary_data=binary),
    ]
    for outputs in (wanted, wanted[:1], None):
        result = client.infer("dense", inputs, outputs=outputs, request_id='a"b')
        assert result.get_response()["id"] == 'a"b'
        np.testing.assert_array_equal(result.as_numpy("negated"), -x)
        if outputs == wanted[:1]:
            assert result.as_numpy("y") is None
        else:
            np.testing.assert_allclose(result.as_numpy("y"), expected(x), atol=1e-5)


def test_the_example_in_the_docs(gateway):
    (code,) = re.findall(
        r"```python\n(.*?)```", (SOURCE / "docs/integrations.md").read_text(), re.S
    )
    before, after = code.split('"127.0.0.1:8000"')
    names = {}
    exec(f"{before}{gateway.address!r}{after}", names)
    names["client"].close()
    np.testing.assert_allclose(names["y"], expected([[1, 2, 3, 4]]), atol=1e-5)


@pytest.mark.skipif(not shutil.which("perf_analyzer"), reason="perf_analyzer is not installed")
@pytest.mark.parametrize("form", ["binary", "json"])
def test_perf_analyzer(gateway, form):
    command = (
        f"perf_analyzer -m dense -u {gateway.address} --shape x:1,4 --concurrency-range 2 "
        f"--request-count 200 --input-tensor-format {form} --output-tensor-format {form}"
    )
    before = gauge(gateway, 'responses_total{code="200"}')
    report = subprocess.check_output(command.split(), text=True, timeout=PATIENCE_SECONDS)
    assert "infer/sec" in report
    assert gauge(gateway, 'responses_total{code="200"}') >= before + 200


def test_every_type_comes_back_exactly(stocked, client):
    arrays = {"bool": np.array([True, False, True])}
    for dtype in ("i1", "u1", "i2", "u2", "i4", "u4", "i8"):
        arrays[dtype] = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 1], dtype)
    arrays["u8"] = np.array([0, 2**63 - 1, 2**53 + 1], "u8")
    for dtype in ("f2", "f4", "f8"):
        arrays[dtype] = np.array([np.finfo(dtype).max, np.finfo(dtype).tiny, -1 / 3], dtype)
    name = 'tÿpes "100%"?'
    store_model(stocked, name, make_echo(arrays))
    for binary in (True, False):
        outputs = [triton.InferRequestedOutput(f"{key}.out", binary) for key in arrays]
        result = client.infer(name, inputs_of(arrays, binary), outputs=outputs)
        for key, array in arrays.items():
            np.testing.assert_array_equal(result.as_numpy(f"{key}.out"), array, strict=True)


def test_what_json_cannot_hold_is_refused(client):
    inputs = inputs_of({"x": np.float32([[1, np.inf, 0, 0]])})
    assert client.infer("dense", inputs).as_numpy("negated")[0, 1] == -np.inf
    with pytest.raises(InferenceServerException, match=r"element 1 is -inf.*binary"):
        client.infer("dense", inputs, outputs=[triton.InferRequestedOutput("negated", False)])


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_compressed_requests(client, algorithm):
    x = RANDOM.standard_normal((5000, 4), np.float32)
    result = client.infer("dense", inputs_of({"x": x}), request_compression_algorithm=algorithm)
    np.testing.assert_array_equal(result.as_numpy("negated"), -x)


def test_concurrent_requests_get_their_own_results(gateway):
    arrays = [RANDOM.standard_normal((1 + i % 3, 4), np.float32) for i in range(200)]
    with connect_triton(gateway.address, concurrency=16) as client:
        pending = [client.async_infer("dense", inputs_of({"x": x})) for x in arrays]
        for x, request in zip(arrays, pending, strict=True):
            np.testing.assert_array_equal(request.get_result().as_numpy("negated"), -x)


def test_json_as_people_write_it(gateway):
    nested = {"inputs": [ROW | {"data": [ROW["data"]], "parameters": None}], "outputs": None}
    text = json.dumps(nested, indent=1)
    windows = b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()
    for body in (nested, windows, iter([windows[:9], windows[9:]])):
        status, reply = call(gateway, INFER, body)
        assert status == 200, reply
        assert json.loads(reply)["outputs"][1]["data"] == [-1, 2, -3.5, 0]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "no body"),
        (b'{"inputs": [', "invalid JSON"),
        (b"[" * 100_000, "invalid JSON"),
        ({}, "inputs"),
        ({"inputs": []}, "'x'"),
        ({"inputs": [ROW, ROW]}, "twice"),
        ({"inputs": [ROW | {"name": "z"}]}, "'z'"),
        ({"inputs": [ROW], "outputs": [{"name": "z"}]}, "'z'"),
        ({"inputs": [ROW | {"datatype": "BYTES"}]}, "BYTES"),
        ({"inputs": [ROW | {"datatype": "FP64"}]}, "float64"),
        ({"inputs": [ROW | {"datatype": "INT32"}]}, "element 2"),
        ({"inputs": [ROW | {"datatype": "UINT8"}]}, "element 1"),
        ({"inputs": [ROW | {"data": [0, 0, 0, 1e39]}]}, "element 3"),
        ({"inputs": [ROW | {"data": ["1", 0, 0, 0]}]}, "element 0"),
        ({"inputs": [ROW | {"data": [[1], [2], [3], [4]]}]}, "nested"),
        ({"inputs": [ROW | {"shape": [2, 2]}]}, "'x'"),
        ({"inputs": [ROW | {"shape": [10**8, 4]}]}, "has 4"),
        ({"inputs": [ROW | {"shape": [2**62, 4]}]}, "more than"),
        ({"inputs": [ROW | {"shape": [-1, 4]}]}, "whole number"),
        ({"inputs": [ROW | {"shape": [1] * 9}]}, "8 dimensions"),
        ({"inputs": [RAW]}, "0 are left"),
        ({"inputs": [RAW | {"shape": [2, 4]}]}, "should be 32"),
        ({"inputs": [RAW | ROW]}, "either"),
        ({"inputs": [ROW | {"parameters": {"shared_memory_region": "a"}}]}, "shared_memory"),
        ({"inputs": [ROW], "parameters": {"sequence_id": 7}}, "sequence_id"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_told_why(gateway, body, cause):
    status, reply = call(gateway, INFER, body)
    assert status == 400
    assert cause in json.loads(reply)["error"]
    assert call(gateway, INFER, {"inputs": [ROW]})[0] == 200


def test_bad_paths_and_headers(gateway):
    good = json.dumps({"inputs": [ROW]}).encode()
    length = "Inference-Header-Content-Length"
    for path, body, headers, status in [
        ("/v3", None, {}, 404),
        ("/v2/models/dense%00x", None, {}, 404),
        ("/v2/models/dense%2Fready", None, {}, 404),
        ("/v2/models/%ff", None, {}, 404),
        ("/v2/models/" + "n" * 500, None, {}, 404),
        (INFER, None, {}, 405),
        (INFER, good, {length: "-1"}, 400),
        (INFER, good, {length: len(good) + 1}, 400),
        (INFER, good + b"more", {length: len(good)}, 400),
        (INFER, good, {"Content-Encoding": "br"}, 415),
        (INFER, gzip.compress(good)[:-3], {"Content-Encoding": "gzip"}, 400),
        (INFER, good, {"Origin": "null"}, 403),
    ]:
        found, reply = call(gateway, path, body, headers)
        assert found == status, (path, headers, reply)
        assert json.loads(reply)["error"]


def test_a_name_follows_the_store(stocked, client):
    x = np.float32([[1, -2, 3, 4]])
    store_model(stocked, "moving", make_echo({"x": x}))
    assert client.infer("moving", inputs_of({"x": x})).as_numpy("x.out") is not None
    store_model(stocked, "moving", make_echo({"other": x}))
    assert client.infer("moving", inputs_of({"other": x})).as_numpy("other.out") is not None
    # The same inputs, so no request fails to fit the old version.
    store_model(
        stocked, "moving", make_model([make_node("Neg", ["other"], ["y"])], {"other": x}, ["y"])
    )
    wait_for(lambda: client.infer("moving", inputs_of({"other": x})).as_numpy("y") is not None)
    stocked.json("rm", "moving")
    with pytest.raises(InferenceServerException, match=r"404.*moving"):
        client.infer("moving", inputs_of({"other": x}))


def test_an_optional_input_does_not_linger(stocked, client):
    x, default = np.float32([1, 2]), np.float32([10, 20])
    model = make_model([make_node("Add", ["x", "b"], ["y"])], {"x": x}, ["y"], {"b": default})
    model.graph.input.append(declare("b", default))
    store_model(stocked, "optional", model)
    assert len(client.get_model_metadata("optional")["inputs"]) == 1
    assert list(client.infer("optional", inputs_of({"x": x, "b": x})).as_numpy("y")) == [2, 4]
    assert list(client.infer("optional", inputs_of({"x": x})).as_numpy("y")) == [11, 22]


def test_a_request_may_set_a_deadline(client):
    with pytest.raises(InferenceServerException, match="504"):
        client.infer("dense", inputs_of({"x": np.zeros((777, 4), np.float32)}), timeout=1)


def test_metrics(stocked, gateway):
    call(gateway, "/v2")
    before = gauge(gateway, 'responses_total{code="200"}')
    assert call(gateway, INFER, {"inputs": [ROW]})[0] == 200
    assert gauge(gateway, 'responses_total{code="200"}') == before + 2
    assert gauge(gateway, "daemon_up") == 1
    wait_for(lambda: gauge(gateway, "memory_bytes") == 0)
    assert stocked.cli("metrics").stdout.splitlines()[0] in call(gateway, "/metrics")[1]


def test_a_token_over_tls(stocked, tmp_path):
    token, certificate, key = (tmp_path / name for name in ("token", "certificate", "key"))
    token.write_bytes(b"\xef\xbb\xbfs3cret\r\n")
    make_certificate(certificate, key)
    options = ("--token-file", token, "--tls-cert", certificate, "--tls-key", key)

    def trust():
        import gevent.ssl

        context = gevent.ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(certificate)
        return context

    with (
        start_gateway(*kserve_command(stocked.socket, *options)) as gateway,
        connect_triton(gateway.address, ssl=True, ssl_context_factory=trust) as client,
    ):
        x = RANDOM.standard_normal((20_000, 4), np.float32)
        assert client.is_server_ready()
        for wrong in (None, "Bearer s3cre", "Bearer s3cret2", "Bearer s3creT", "Basic s3cret"):
            headers = {"Authorization": wrong} if wrong else None
            with pytest.raises(InferenceServerException, match=r"401.*token"):
                client.infer("dense", inputs_of({"x": x}), headers=headers)
            with pytest.raises(InferenceServerException, match="401"):
                client.get_model_metadata("absent", headers=headers)
        result = client.infer(
            "dense", inputs_of({"x": x}), headers={"authorization": "bearer s3cret"}
        )
        np.testing.assert_array_equal(result.as_numpy("negated"), -x)
        with pytest.raises((OSError, http.client.HTTPException)):
            call(gateway, "/v2/health/live")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--token-file", "/dev/null"], "one word"),
        (["--tls-key", __file__], "go together"),
        (["--tls-key", __file__, "--tls-cert", __file__], "PEM"),
        (["--listen", "127.0.0.1:65536"], "HOST:PORT"),
        (["--timeout", "0"], "from 1"),
        (["--colour"], "--colour"),
    ],
)
def test_bad_options(stocked, options, cause):
    command = kserve_command(stocked.socket, *options)
    result = subprocess.run(command, capture_output=True, text=True, check=False, timeout=60)
    assert result.returncode in (1, 2)
    assert cause in result.stderr
    assert "Sanitizer" not in result.stderr


def test_bodies_and_memory_are_limited(stocked):
    options = ("--max-body", 1, "--max-memory", 2)
    with start_gateway(*kserve_command(stocked.socket, *options)) as gateway:
        for body, headers, cause in [
            (bytes(MIB + 1), {}, "--max-body"),
            (iter([bytes(MIB), b" "]), {}, "--max-body"),
            (gzip.compress(bytes(64 * MIB)), {"Content-Encoding": "gzip"}, "--max-body"),
            (b"[" + b"{}," * 100_000, {}, "--max-memory"),
        ]:
            status, reply = call(gateway, INFER, body, headers)
            assert (status, cause in reply) == (413, True), reply

        head = f"POST {INFER} HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n".encode()
        with raw_socket(gateway) as asker:
            asker.sendall(head % 10**12 + b"Expect: 100-continue\r\n\r\n")
            assert asker.recv(12) == b"HTTP/1.1 413"
        wait_for(lambda: gauge(gateway, "memory_bytes") == 0)
        with raw_socket(gateway) as first, raw_socket(gateway) as second:
            for holder in (first, second):
                holder.sendall(head % MIB + b"\r\n" + bytes(MIB - 1))
            wait_for(lambda: gauge(gateway, "memory_bytes") == 2 * MIB - 2)
            assert call(gateway, INFER, {"inputs": [ROW]})[0] == 503
        wait_for(lambda: call(gateway, INFER, {"inputs": [ROW]})[0] == 200)


def is_answered(gateway):
    with suppress(OSError, http.client.HTTPException):
        return call(gateway, "/v2/health/live")[0] == 200
    return False


def test_connections_are_limited(stocked):
    with start_gateway(*kserve_command(stocked.socket, "--max-connections", 2)) as gateway:
        with raw_socket(gateway), raw_socket(gateway):
            assert not is_answered(gateway)
        wait_for(lambda: is_answered(gateway))


@pytest.mark.parametrize(
    "start", [b"GET /v2 HTTP/1.1\r\nX: ", b"POST /v2 HTTP/1.1\r\nContent-Length: 999999\r\n\r\n"]
)
def test_a_slow_client_is_cut_off(stocked, start):
    with (
        start_gateway(*kserve_command(stocked.socket, "--timeout", 1)) as gateway,
        raw_socket(gateway) as slow,
        pytest.raises(ConnectionError),
    ):
        slow.sendall(start)
        wait_for(lambda: slow.sendall(b"a"))


def test_stopping_answers_the_requests_under_way(stocked):
    with start_gateway(*kserve_command(stocked.socket)) as gateway, raw_socket(gateway) as client:
        body = json.dumps({"inputs": [ROW]}).encode()
        client.sendall(f"POST {INFER} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{{".encode())
        wait_for(lambda: gauge(gateway, "memory_bytes") == 1)
        gateway.process.send_signal(signal.SIGTERM)
        wait_for(lambda: not is_answered(gateway))
        client.sendall(body[1:])
        assert client.recv(12) == b"HTTP/1.1 200"
        assert gateway.process.wait(PATIENCE_SECONDS) == 0


def test_the_daemon_may_come_late_and_come_back(tmp_path):
    path = tmp_path / "socket"

    def statuses(_=None):
        routes = ("/v2/health/live", "/v2/health/ready", "/v2/models/dense")
        found = [call(gateway, route)[0] for route in routes]
        return [*found, call(gateway, INFER, {"inputs": [ROW]})[0]]

    with start_gateway(*kserve_command(path)) as gateway:
        for round_ in range(2):
            assert statuses() == [200, 503, 503, 503]
            assert gauge(gateway, "daemon_up") == 0
            with start_daemon(state=tmp_path / "state") as daemon, ThreadPoolExecutor(4) as pool:
                if round_ == 0:
                    store_model(daemon, "dense", DENSE)
                path.symlink_to(daemon.socket)
                assert list(pool.map(statuses, range(4))) == [[200] * 4] * 4
                daemon.process.kill()
            path.unlink()
