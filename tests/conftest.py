"""Fixtures for the tests that talk to a daemon."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import pytest

from tests.support.daemon import Daemon, start_daemon
from tests.support.jobs import Runner

# The variables that the tests in C read, and the daemon's settings for them.
SETTINGS = {"VKINFER_TEST_VALIDATE": "validation", "VKINFER_TEST_FLOOR": "floor_limits"}


def pytest_runtest_setup(item: pytest.Item) -> None:
    for marker in ("full", "exhaustive"):
        variable = f"VKINFER_TEST_{marker.upper()}"
        if item.get_closest_marker(marker) and not os.environ.get(variable):
            pytest.skip(f"set {variable}=1")


@pytest.fixture(scope="session")
def daemon_config() -> str:
    keys = [key for variable, key in SETTINGS.items() if os.environ.get(variable) == "1"]
    # On a GPU the self-test would run for each fresh daemon, and hide a wrong kernel.
    return "[gpu]\nselftest = no\n" + "".join(f"{key} = yes\n" for key in keys)


@contextmanager
def watched_daemon(config: str) -> Iterator[Daemon]:
    """A daemon that does not tune. It must stop cleanly, with no complaint from the layer."""
    with start_daemon(config=config) as running:
        yield running
        assert running.stop() == 0, running.log()
        assert "Validation Error" not in running.log()
        assert "SYNC-HAZARD" not in running.log()


@pytest.fixture(scope="module")
def daemon(daemon_config: str) -> Iterator[Daemon]:
    with watched_daemon(daemon_config) as running:
        yield running


@pytest.fixture(scope="session")
def runner(daemon_config: str) -> Iterator[Runner]:
    """Modules share its daemon, and so its pipelines, which are slow to compile in software."""
    # Each takes about 5 MB under the sanitizers, and run-test caps a process at 4 GB. An idle
    # model's plans hold theirs too.
    settings = "poison = yes\n[pools]\nidle_pipelines = 400\nidle_models = 4\n"
    with watched_daemon(daemon_config + settings) as running:
        yield Runner(running.build, running.socket)


@pytest.fixture(scope="session")
def floor_runner() -> Iterator[Runner]:
    """For a daemon held to the least limits and features that vkinfer runs on."""
    with watched_daemon("[gpu]\nfloor_limits = yes\n") as running:
        yield Runner(running.build, running.socket)
