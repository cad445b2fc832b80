"""A soak: checked jobs from clients that come, go, misbehave and are killed. Between its phases the
daemon is left alone and measured. Its memory and descriptors must level off by half-time."""

import argparse
import random
import re
import selectors
import signal
import subprocess
import sys
import time
from collections import Counter, deque
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from socket import socket

import numpy as np
import onnx
from onnx.helper import make_graph, make_node

from tests.soak.mischief import misbehave
from tests.support.daemon import BUILD, Daemon, start_daemon
from tests.support.jobs import make_model

INPUTS, OUTPUTS, VERSIONS = 8, 4, 24  # as in client.c
FENCES_PER_BATCH = 8  # as in daemon/gpu/device/submission.c
PHASES = 6
LINGERING = 8  # connections that have misbehaved and stay
KILLED_ONE_IN = 20
STALL_SECONDS = 300
MIB = 1 << 20
# Caches this small fill early in the first phase.
SETTINGS = "[pools]\nplans = 64\n[tuning]\nbake = yes\n[gpu]\npoison = yes\n"


class SoakError(Exception):
    pass


@dataclass
class Sample:
    jobs: int
    resident_mib: int
    trimmed_mib: int  # resident, once free memory has been given back
    device_mib: int
    fences: int
    descriptors: int
    mappings: int  # of clients' memory


def looping_nodes() -> list[onnx.NodeProto]:
    """A Relu of p, in a repeat that a Loop with a condition follows. Each negates it an even number
    of times."""

    def loop(name: str, count: str, source: str, result: str, *test: str) -> onnx.NodeProto:
        inputs = [f"{name}_{each}" for each in ("turn", "go", "in")]
        outputs = [f"{name}_more", f"{name}_out"]
        condition = ("Less", [inputs[0], *test]) if test else ("Identity", [inputs[1]])
        nodes = [make_node(*condition, outputs[:1]), make_node("Neg", inputs[2:], outputs[1:])]
        ports = [[onnx.ValueInfoProto(name=each) for each in side] for side in (inputs, outputs)]
        return make_node(
            "Loop", [count, "yes", source], [result], body=make_graph(nodes, name, *ports)
        )

    return [
        make_node("Constant", [], ["turns"], value_int=100),
        make_node("Constant", [], ["last"], value_int=21),
        make_node("Cast", ["turns"], ["yes"], to=onnx.TensorProto.BOOL),
        loop("counted", "turns", "p", "q"),
        loop("conditional", "", "q", "r", "last"),
        make_node("Relu", ["r"], ["y"]),
    ]


def write_models(folder: Path) -> None:
    def branch(operator: str, *inputs: str) -> onnx.GraphProto:
        node = make_node(operator, inputs, [operator])
        return make_graph([node], operator, [], [onnx.ValueInfoProto(name=operator)])

    product = make_node("MatMul", ["x", "w"], ["p"])
    relu = make_node("Relu", ["p"], ["y"])
    choice = [
        make_node("ReduceMax", ["p"], ["largest"]),
        make_node("Greater", ["largest", "zero"], ["positive"]),
        make_node(
            "If",
            ["positive"],
            ["y"],
            then_branch=branch("Relu", "p"),
            else_branch=branch("Sub", "p", "p"),
        ),
    ]
    for version in range(VERSIONS):
        w = np.random.default_rng(version).standard_normal((INPUTS, OUTPUTS), np.float32)
        w.tofile(folder / f"weights-{version}")
        for name, nodes, weights in [
            ("rows", [product, relu], w),
            ("branch", [product, *choice], w),
            ("loops", [product, *looping_nodes()], w),
            ("picture", [make_node("Conv", ["x", "w"], ["p"]), relu], w.T[:, :, None, None]),
        ]:
            x = np.empty([1] * weights.ndim, np.float32)
            constants = {"w": weights, "zero": np.zeros((), np.float32)}
            model = make_model(nodes, {"x": x}, ["y"], constants, symbolic=True)
            model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = INPUTS
            onnx.save(model, folder / f"{name}-{version}.onnx")

    growth = [
        make_node("Concat", ["sum", "x"], ["next"], axis=0),
        make_node("ReduceSum", ["next"], ["y"]),
    ]
    numbers = {name: np.empty(1, np.int64) for name in ("x", "sum")}
    onnx.save(make_model(growth, numbers, ["y", "next"], symbolic=True), folder / "sum.onnx")


class Crowd:
    def __init__(self, daemon: Daemon, chance: random.Random) -> None:
        self.daemon = daemon
        self.chance = chance
        self.clients = selectors.DefaultSelector()
        self.lingering: deque[socket] = deque()

    def add_client(self) -> None:
        program = self.daemon.build.resolve() / "tests/soak/client"
        command = [str(program), str(self.daemon.socket), str(self.chance.getrandbits(31))]
        client = subprocess.Popen(
            command, cwd=self.daemon.folder, stdout=subprocess.PIPE, bufsize=0
        )
        assert client.stdout
        self.clients.register(client.stdout, selectors.EVENT_READ, client)

    def dismiss(self, client: subprocess.Popen[bytes], kill: bool) -> None:
        """Unless it is killed, it ends with its visit, when it finds that no one is listening."""
        assert client.stdout
        self.clients.unregister(client.stdout)
        if kill:
            client.kill()
        client.stdout.close()
        try:
            status = client.wait(STALL_SECONDS)
        except subprocess.TimeoutExpired:
            client.kill()
            raise SoakError(f"a client has waited for {STALL_SECONDS} s") from None
        if status != -(signal.SIGKILL if kill else signal.SIGPIPE):
            raise SoakError(f"a client failed with status {status}")

    def members(self) -> list[subprocess.Popen[bytes]]:
        return [key.data for key in self.clients.get_map().values()]

    def step(self) -> int:
        """Waits for a visit to end, makes some trouble, and gives the jobs that were checked."""
        ready = self.clients.select(STALL_SECONDS)
        if not ready:
            raise SoakError(f"no client has finished a visit in {STALL_SECONDS} s")
        client = self.chance.choice(ready)[0].data
        if not (line := client.stdout.readline()):
            raise SoakError(f"a client failed with status {client.wait()}")

        self.lingering.append(misbehave(self.daemon.socket, self.chance))
        if len(self.lingering) > LINGERING:
            self.lingering.popleft().close()
        # Only the newest is killed, so that a job which never ends is noticed in the others.
        if self.chance.randrange(KILLED_ONE_IN) == 0:
            self.dismiss(self.members()[-1], kill=True)
            self.add_client()
        return int(line)

    def disperse(self) -> None:
        while self.lingering:
            self.lingering.pop().close()
        for client in self.members():
            client.kill()
            client.wait()


def resident_mib(process: Path) -> int:
    found = re.search(r"VmRSS:\s*(\d+)", (process / "status").read_text())
    assert found
    return int(found[1]) >> 10


def open_files(daemon: Daemon) -> Counter[str]:
    """By name, with sockets and pipes by their kind."""
    links = Path(f"/proc/{daemon.process.pid}/fd").iterdir()
    return Counter(re.sub(r":\[\d+\]", "", link.resolve().name) for link in links)


def count_descriptors(daemon: Daemon) -> int:
    """Each loaded model keeps its file open, and how many are loaded is a matter of chance."""
    return sum(count for name, count in open_files(daemon).items() if not name.endswith(".onnx"))


def measure(daemon: Daemon, jobs: int) -> Sample:
    process = Path(f"/proc/{daemon.process.pid}")
    deadline = time.monotonic() + STALL_SECONDS
    while (status := daemon.json("status"))["clients"]["connected"] > 1 or status["jobs"]["active"]:
        if time.monotonic() > deadline:
            raise SoakError(f"the daemon does not come to rest: {status}")
        time.sleep(0.01)
    resident = resident_mib(process)
    daemon.json("gc", "--level", 0)
    return Sample(
        jobs,
        resident,
        resident_mib(process),
        status["memory"]["allocated_bytes"] // MIB,
        status["pools"]["fences_in_use"] + status["pools"]["fences_idle"],
        count_descriptors(daemon),
        (process / "maps").read_text().count("/memfd:vkinfer"),
    )


def run_phase(crowd: Crowd, options: argparse.Namespace) -> int:
    deadline = time.monotonic() + options.seconds / PHASES
    jobs = 0
    try:
        for _ in range(options.clients):
            crowd.add_client()
        while jobs < options.jobs / PHASES or time.monotonic() < deadline:
            jobs += crowd.step()
        for client in crowd.members():
            crowd.dismiss(client, kill=False)
    finally:
        crowd.disperse()
    return jobs


def growth(samples: list[Sample], name: str) -> int:
    """How much higher it is in every phase of the last third than it ever was in the first half."""
    values: list[int] = [getattr(sample, name) for sample in samples]
    return min(values[-PHASES // 3 :]) - max(values[: PHASES // 2])


def growths(samples: list[Sample]) -> list[str]:
    """The pool of fences follows the most submissions ever in flight, which is a matter of chance.
    NVIDIA's driver keeps a descriptor for each fence."""
    slack = {
        "resident_mib": 32,
        "trimmed_mib": 8,
        "device_mib": 32,
        "fences": FENCES_PER_BATCH,
        "descriptors": 2 + max(growth(samples, "fences"), 0),
        "mappings": 0,
    }
    return [f"{name} has not levelled off" for name in slack if growth(samples, name) > slack[name]]


def leftovers(daemon: Daemon) -> list[str]:
    daemon.json("gc", "--level", 100)
    # The tuner takes a moment to let go of a plan that has been dropped.
    daemon.wait_for_background(STALL_SECONDS)
    status = daemon.json("status")
    held = [("models", "loaded"), ("plans", "cached"), ("memory", "imported_bytes")]
    held += [("memory", f"{use}_bytes") for use in ("weights", "activations", "clients")]
    held += [("recovery", "losses")]
    found = [
        f"{group} {name}: {status[group][name]}" for group, name in held if status[group][name]
    ]
    return found + [f"{name} is open" for name in open_files(daemon) if name.endswith(".onnx")]


def soak(options: argparse.Namespace) -> list[str]:
    """Gives what went wrong."""
    config = SETTINGS + "\n".join(options.gpu)
    with start_daemon("--tune", options.tune, build=options.build, config=config) as daemon:
        write_models(daemon.folder)
        crowd = Crowd(daemon, random.Random(options.seed))
        samples: list[Sample] = []
        jobs = 0
        at_start = open_files(daemon)
        print(*(f"{field.name:>13}" for field in fields(Sample)))
        try:
            for _ in range(PHASES):
                jobs += run_phase(crowd, options)
                samples.append(measure(daemon, jobs))
                print(*(f"{value:13}" for value in astuple(samples[-1])), flush=True)
        except (SoakError, OSError) as error:
            return [str(error), daemon.log()[-4000:]]

        status = daemon.json("status")
        print(
            f"{status['clients']['accepted']} connections, {status['plans']['builds']} plans, "
            f"{status['jobs']['batched']} jobs in batches, {status['jobs']['failed']} given up"
        )
        problems = leftovers(daemon) + ([] if options.no_levels else growths(samples))
        print("opened since the start:", dict(open_files(daemon) - at_start))
        if daemon.stop() != 0:
            problems.append(f"the daemon did not stop cleanly:\n{daemon.log()[-4000:]}")
        return problems


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000, help="at least this many")
    parser.add_argument("--seconds", type=float, default=0, help="and for at least this long")
    parser.add_argument("--clients", type=int, default=4, help="at a time")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--tune", default="auto", help="the daemon's effort")
    parser.add_argument("--gpu", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--no-levels", action="store_true", help="for short or sanitized runs")
    parser.add_argument("--build", type=Path, default=BUILD, help="the folder with the programs")
    return parser.parse_args(arguments)


if __name__ == "__main__":
    failures = soak(parse(sys.argv[1:]))
    print("\n".join(failures) or "passed")
    sys.exit(bool(failures))
