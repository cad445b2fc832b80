"""Options, errors, threads, processes and restarts."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from tests.conformance.cases import (
    INSTALLED_DATA,
    SUITE_TOLERANCES,
    Verdict,
    compare,
    find_cases,
    read_tensor,
)
from tests.conformance.run import read_known
from tests.provider.sessions import (
    count_jobs,
    jobs_by_model,
    model,
    on_the_cpu,
    open_session,
    random,
)
from tests.support.daemon import SOURCE, start_daemon

NEGATE = model("(float[N] x) => (float[N] y) { y = Neg(x) }")
LARGE = 300_001  # several threads copy so many floats


def negates(session, size=4):
    return np.array_equal(session.run(None, {"x": random(size)})[0], -random(size))


@pytest.mark.full
def test_precision(environment, monkeypatch):
    source = model("(float[1, 64] x) => (float[1, 8] y) { y = MatMul(x, w) }", w=random(64, 8))
    inputs = {"x": random(1, 64)}

    def error(**options):
        [found] = open_session(source, **options).run(None, inputs)
        return abs(found - on_the_cpu(source, inputs)[0]).max()

    monkeypatch.setenv("VKINFER_PRECISION", "fp16")
    assert error(precision="fp32") < 1e-4 < error() < 1e-1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"claim": "some"}, "claim: 'some' is not one of worthwhile|all"),
        ({"precision": "fp8"}, "precision: 'fp8'"),
        ({"colour": "red"}, "'colour' is not one of"),
    ],
)
def test_a_wrong_option_is_named(environment, options, cause):
    with pytest.raises(Exception, match="vkinfer") as failure:
        open_session(NEGATE, **options)
    assert cause in str(failure.value)


def test_no_daemon(tmp_path):
    with pytest.raises(Exception, match=f"no daemon answers at {tmp_path}"):
        open_session(NEGATE, socket=tmp_path / "socket")


def test_bad_data_is_the_runtime_s_error_and_spoils_nothing(daemon, environment):
    source = model("(int64[1] i) => (float[1] y) { y = Gather(w, i) }", w=random(4))
    session = open_session(source)
    with pytest.raises(InvalidArgument, match=r"vkinfer: .*out of range"):
        session.run(None, {"i": np.array([9])})
    assert count_jobs(daemon, session, source, i=np.array([2])) == 1


def test_threads(environment):
    session = open_session(NEGATE)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda size: negates(session, size), [4, 30000] * 20))


def test_tensors_that_several_threads_copy(environment):
    session = open_session(NEGATE)
    sizes = [LARGE, 4, LARGE + 9000, 5 * LARGE, LARGE]
    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(lambda size: negates(session, size), sizes * 2))


def test_a_restart(tmp_path):
    socket = tmp_path / "socket"

    with start_daemon() as first:
        socket.symlink_to(first.socket)
        session = open_session(NEGATE, socket=socket, claim="all")
        assert negates(session, LARGE)
        first.process.kill()
        first.process.wait()
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(negates, session, LARGE)
        with start_daemon() as second:
            socket.unlink()
            socket.symlink_to(second.socket)
            assert waiting.result()
            assert sum(jobs_by_model(second).values()) == 1


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_fork(environment):
    session = open_session(NEGATE)
    assert negates(session, LARGE)
    if (child := os.fork()) == 0:
        try:
            is_right = negates(session, LARGE)
            del session
            os._exit(0 if is_right else 1)
        finally:
            os._exit(2)
    assert negates(session, LARGE)
    assert os.waitpid(child, 0)[1] == 0
    assert negates(session, LARGE)


HOLDER = """
import ctypes, sys
import numpy as np, onnxruntime, vkinfer

def private_megabytes():
    ctypes.CDLL(None).malloc_trim(0)
    return int(open("/proc/self/status").read().split("RssAnon:")[1].split()[0]) / 1024

vkinfer.install()
before = private_megabytes()
session = onnxruntime.InferenceSession(sys.argv[1])
session.run(None, {"i": np.array([5])})
print(private_megabytes() - before, flush=True)
sys.stdin.read()
"""


def test_processes_share_the_weights_and_keep_no_private_copy(daemon, environment, tmp_path):
    table = random(8192, 1024)
    graph = "(int64[1] i) => (float[1, 1024] y) { y = Gather<axis=0>(w, i) }"
    options = {"env": environment, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    holders = []
    for name in "one.onnx", "other.onnx":
        (tmp_path / name).write_bytes(model(graph, w=table))
        holders.append(subprocess.Popen([sys.executable, "-c", HOLDER, tmp_path / name], **options))
    with holders[0], holders[1]:
        for holder in holders:
            assert float(holder.stdout.readline()) < table.nbytes / 2**20 / 2
        loaded = [
            each for each in daemon.json("ps")["models"] if each["weight_bytes"] >= table.nbytes
        ]
    assert [(each["clients"], each["jobs"]) for each in loaded] == [(2, 2)]


@pytest.mark.full
@pytest.mark.parametrize("release", ["1.23.2", "1.24.4", "1.26.0"])
def test_earlier_releases(tmp_path, release):
    install = ["pip", "install", "-q", "--no-deps", "--target", tmp_path, f"onnxruntime=={release}"]
    subprocess.run([sys.executable, "-m", *install], check=True)
    command = [sys.executable, "-m", "pytest", "-q", "-m", "not full", Path(__file__).parent]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    subprocess.run(command, cwd=SOURCE, env=environment, check=True)


@pytest.mark.full
def test_onnx_s_suite_passes_wherever_it_does_on_the_cpu(environment):
    onnxruntime.set_default_logger_severity(4)
    known, tried, wrong = read_known(), 0, []
    for name, folder in find_cases(INSTALLED_DATA).items():
        if known.get(name) in (Verdict.RANDOM, Verdict.FAULTY):
            continue
        path, data = str(folder / "model.onnx"), folder / "test_data_set_0"
        try:
            ports = onnxruntime.InferenceSession(path).get_inputs()
            inputs = {
                port.name: read_tensor(data / f"input_{i}.pb") for i, port in enumerate(ports)
            }
            reference = on_the_cpu(path, inputs)
            expected = [read_tensor(data / f"output_{i}.pb") for i in range(len(reference))]
            if compare(reference, expected, SUITE_TOLERANCES):
                continue
        except Exception:  # what the runtime lacks, and values that are no tensors
            continue
        tried += 1
        try:
            difference = compare(open_session(path).run(None, inputs), expected, SUITE_TOLERANCES)
        except Exception as error:
            difference = str(error)
        if difference:
            wrong.append(f"{name}: {difference}")
    assert tried > 1000 and not wrong, "\n".join(wrong)
