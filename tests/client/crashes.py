"""Kills the daemon while it tunes and stores models, and checks that it keeps what it answered.

python -m tests.client.crashes --rounds 200
"""

import argparse
import itertools
import random
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.client import models
from tests.support.daemon import CommandError, Daemon, start_daemon, wait_for

NAMES = ("a", "b", "c")
X = models.rows(1)
COLUMNS = 2048  # so that copying takes a while


class History:
    """What the daemon has acknowledged, over all rounds."""

    def __init__(self, folder: Path, seed: int) -> None:
        self.folder = folder
        self.state = folder / "state"
        self.random = random.Random(seed)
        self.seeds = itertools.count()
        self.rows = itertools.count(2)
        self.stored: dict[str, set[int | None]] = {name: {None} for name in NAMES}
        self.tuned: set[str] = set()
        self.counts: Counter[str] = Counter()

    def change_a_model(self, daemon: Daemon) -> None:
        name = self.random.choice(NAMES)
        removes = None not in self.stored[name] and self.random.random() < 0.2
        seed = None if removes else next(self.seeds)
        self.stored[name].add(seed)
        if seed is None:
            daemon.json("rm", name)
        else:
            file = models.linear(self.folder, seed, COLUMNS).rename(self.folder / "next.onnx")
            daemon.json("add", name, file)
        self.stored[name] = {seed}
        self.counts["changes"] += 1

    def tune(self, daemon: Daemon) -> None:
        model = models.identity(self.folder, ["rows", 8])
        daemon.json("tune", model, "--shape", f"x={next(self.rows)}x8")
        self.counts["searches"] += 1
        self.tuned |= tuning_results(daemon)

    def verify(self, daemon: Daemon) -> None:
        listed = {model["name"] for model in daemon.json("ls")["models"]}
        for name, possible in self.stored.items():
            found: set[int | None] = {None}
            if name in listed:
                [y] = daemon.run(name, *daemon.input_options({"x": X}))
                found = {
                    seed for seed in possible if seed is not None and models.is_linear(y, X, seed)
                }
            assert found & possible, f"'{name}' is none of {possible}"
            self.stored[name] = found
        assert self.tuned <= tuning_results(daemon), "tuning results were lost"
        assert "aside" not in daemon.log(), daemon.log()
        wait_for(lambda: len(list(self.state.glob("models/*"))) == len(listed))

    def crash(self, daemon: Daemon) -> None:
        killed = threading.Event()
        searches = self.counts["searches"]

        def repeat(action: Callable[[Daemon], None]) -> None:
            try:
                while True:
                    action(daemon)
            except CommandError:
                if not killed.is_set():
                    raise

        with ThreadPoolExecutor() as pool:
            running = [pool.submit(repeat, action) for action in (self.change_a_model, self.tune)]
            try:
                if not self.tuned or self.random.random() < 0.5:
                    wait_for(lambda: self.counts["searches"] > searches or running[1].done())
                time.sleep(self.random.uniform(0, 0.2))
                self.await_copy()
            finally:
                killed.set()
                daemon.process.kill()
                daemon.process.wait()
            for future in running:
                future.result()

    def await_copy(self) -> None:
        """Most of an `add` is the client's start, so half of the kills aim at what follows it."""
        if self.random.random() < 0.5:
            return
        known = set(self.state.glob("models/*"))
        deadline = time.monotonic() + 5
        while set(self.state.glob("models/*")) <= known and time.monotonic() < deadline:
            time.sleep(0.0005)
        time.sleep(self.random.uniform(0, 0.01))


def tuning_results(daemon: Daemon) -> set[str]:
    return set(map(str, daemon.json("cache", "list")["entries"]))


def run(folder: Path, rounds: int, seed: int) -> Counter[str]:
    history = History(folder, seed)
    for number in range(rounds + 1):
        with start_daemon(state=history.state) as daemon:
            history.verify(daemon)
            if number < rounds:
                history.crash(daemon)
        folders = len(list(history.state.glob("models/*")))
        named = sum(None not in possible for possible in history.stored.values())
        history.counts["kills with a change under way"] += folders > named
    history.counts["results kept"] = len(history.tuned)
    return history.counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        counts = run(Path(folder), arguments.rounds, arguments.seed)
    print(f"{arguments.rounds} rounds lost nothing: {dict(counts)}")


if __name__ == "__main__":
    main()
