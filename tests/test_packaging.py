"""What can be checked of the units and the completion without installing them."""

import os
import re
import subprocess

import pytest

from demo.upscale import MODEL
from tests.support.daemon import BUILD, SOURCE

SERVICES = ["vkinferd", "vkinferd@0", "vkinfer-frigate", "vkinfer-kserve"]
EXPOSURE_MAX_TENTHS = 25


@pytest.fixture(scope="module")
def units(tmp_path_factory):
    """They start the programs of the build."""
    folder = tmp_path_factory.mktemp("units")
    (folder / "user").mkdir()
    for root, pattern in (SOURCE, "**/*.socket"), (BUILD, "**/*.service"):
        for path in (root / "packaging/systemd").glob(pattern):
            text = re.sub(r"(?<=ExecStart=)/\S*(?=/vkinfer)", str(BUILD), path.read_text())
            (folder / path.relative_to(root / "packaging/systemd")).write_text(text)
    return folder


def analyze(*arguments, folder):
    environment = os.environ | {"XDG_RUNTIME_DIR": str(folder), "SYSTEMD_UNIT_PATH": f"{folder}:"}
    command = ["systemd-analyze", *arguments]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("name", SERVICES)
def test_a_system_service_is_valid_and_confined(units, name):
    unit = f"{name}.service"
    analyze("verify", "--man=no", "--recursive-errors=no", unit, folder=units)
    analyze("security", "--offline=yes", f"--threshold={EXPOSURE_MAX_TENTHS}", unit, folder=units)


def test_the_user_s_service_is_valid(units):
    options = ["--user", "--man=no", "--recursive-errors=no"]
    analyze("verify", *options, "vkinferd.service", "vkinferd.socket", folder=units / "user")


def complete(line, folder, socket="/nonexistent"):
    script = """
        . /usr/share/bash-completion/bash_completion
        . "$0"
        COMP_LINE=$1 COMP_POINT=${#1}
        shift
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        $(complete -p "$1" | cut -d' ' -f3)
        printf '%s\\n' "${COMPREPLY[@]}"
    """
    command = ["bash", "-c", script, SOURCE / "packaging/completions/vkinfer", line]
    environment = {"PATH": f"{BUILD}:{os.defpath}", "VKINFER_SOCKET": str(socket)}
    result = subprocess.run(
        command + line.split(" "), cwd=folder, env=environment, capture_output=True, check=True
    )
    return set(result.stdout.decode().splitlines()) - {""}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("vkinfer --json cache ", {"list", "export", "import", "clear"}),
        ("vkinfer --socket run pr", {"profile"}),
        ("vkinfer run ", {"a.onnx"}),
        ("vkinfer run a.onnx --prec", {"--precision"}),
        ("vkinfer run a.onnx --precision fp", {"fp16", "fp32"}),
        ("vkinfer run a.onnx -i a.p", {"a.png"}),
        ("vkinfer status ", set()),
        ("vkinferd --st", {"--state-dir"}),
        ("vkinferd --config a.p", {"a.png"}),
        ("vkinfer-kserve --liste", {"--listen"}),
    ],
)
def test_completion(tmp_path, line, expected):
    (tmp_path / "a.onnx").touch()
    (tmp_path / "a.png").touch()
    assert complete(line, tmp_path) == expected


def test_completion_knows_every_command(tmp_path):
    source = (SOURCE / "client/cli/main.c").read_text()
    assert complete("vkinfer ", tmp_path) == set(re.findall(r'^    \{"(\w+)",', source, re.M))


def test_completion_quotes_stored_names(daemon, tmp_path):
    for name in "upscaler", "up$(id)", "other":
        daemon.json("add", name, MODEL)
    assert complete("vkinfer run up", tmp_path, daemon.socket) == {"upscaler", r"up\$\(id\)"}
