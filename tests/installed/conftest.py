"""What `./dev packages` built, installed away from the checkout."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.installed.machine import Machine, boot
from tests.installed.upscaling import MODEL, SMALL
from tests.support.daemon import BUILD

PACKAGES = BUILD / "packages"


@pytest.fixture(scope="session")
def debian() -> Path:
    """A tar file of a minimal system."""
    return Path(os.environ["VKINFER_TEST_DEBIAN"])


@pytest.fixture(scope="session")
def debs() -> list[Path]:
    found = [path for path in PACKAGES.glob("*.deb") if "-dbgsym_" not in path.name]
    assert len(found) == 3
    return found


@pytest.fixture(scope="session")
def wheel() -> Path:
    [path] = PACKAGES.glob("*.whl")
    return path


@pytest.fixture(scope="session")
def unpacked(debs: list[Path], tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("unpacked")
    for package in debs:
        subprocess.run(["dpkg-deb", "--extract", package, folder], check=True)
    return folder


@pytest.fixture(scope="session")
def machine(
    debian: Path, debs: list[Path], tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Machine]:
    """Debian with our packages and no more than they ask for. Only alice is in the group."""
    root = tmp_path_factory.mktemp("root")
    subprocess.run(["tar", "-xf", debian, "-C", root], check=True)
    for path in [*debs, MODEL]:
        shutil.copy(path, root / "opt")
    SMALL.save(root / "opt/small.png")
    install = """
        apt-get update -qq
        apt-get install -y -qq --no-install-recommends /opt/*.deb mesa-vulkan-drivers systemd
        apt-get clean
        useradd -m -G vkinfer alice
        useradd -m bob
    """
    subprocess.run(
        ["unshare", "--pid", "--mount-proc", "--fork", f"--root={root}", "sh", "-ec", install],
        env={"PATH": os.defpath + ":/usr/sbin", "DEBIAN_FRONTEND": "noninteractive"},
        check=True,
    )
    with boot(root) as running:
        shutil.rmtree(root)
        yield running
