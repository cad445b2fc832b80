"""Whatever a user can name is in its manual, and the links between pages lead somewhere."""

import re
import subprocess

import pytest

from tests.docs.pages import MARKDOWN, manual_examples, rendered
from tests.support.daemon import BUILD, SOURCE, start_daemon

MANUALS = {path.name: path for path in [*SOURCE.glob("man/*.[1-8]"), BUILD / "man/libvkinfer.3"]}


def find(pattern, path):
    found = re.findall(pattern, (SOURCE / path).read_text(), re.M)
    assert found, f"nothing in {path} matches {pattern}"
    return set(found)


def missing(names, manual):
    text = rendered(MANUALS[manual])
    return {name for name in names if not re.search(rf"(?<![\w-]){name}(?![\w-])", text)}


@pytest.mark.parametrize("name", sorted(MANUALS))
def test_a_manual_is_clean(name):
    lint = subprocess.run(["mandoc", "-Tlint", MANUALS[name]], capture_output=True, check=False)
    # Ours are not installed, and the system's need not be.
    assert [line for line in lint.stdout.splitlines() if b"manual not found" not in line] == []
    references = re.findall(r"^\.Xr (\S*vkinfer\S*) (\d)", MANUALS[name].read_text(), re.M)
    assert {".".join(reference) for reference in references} <= MANUALS.keys()


def test_the_settings_are_those_of_the_manual():
    described = set()
    for part in MANUALS["vkinferd.conf.5"].read_text().split("\n.Ss [")[1:]:
        section = part.partition("]")[0]
        described |= {(section, key) for key in re.findall(r"^\.It Ic (\w+)", part, re.M)}
    assert described == find(r'^    \{"(\w+)", "(\w+)", TYPE_', "daemon/settings.c")


def test_the_daemon_takes_the_example_and_the_default_configuration():
    default = (SOURCE / "packaging/vkinferd.conf").read_text()
    [example] = manual_examples("vkinferd.conf.5")
    for config in example, re.sub(r"^#(?=\w)", "", default, flags=re.M):
        with start_daemon("--device", "0", config=config) as daemon:
            assert daemon.json("status")["pid"] == daemon.process.pid


def test_every_command_is_in_the_manual():
    commands = find(r'^    \{"(\w+)", (?:NULL|"(\w+)"),', "client/cli/main.c")
    items = " ".join(find(r"^\.It Cm (.*)", "man/vkinfer.1")).split()
    assert {word for command in commands for word in command if word} - set(items) == set()


@pytest.mark.parametrize(
    "manual", ["vkinfer.1", "vkinferd.8", "vkinfer-frigate.8", "vkinfer-kserve.8"]
)
def test_every_option_is_in_the_manual(manual):
    usage = subprocess.check_output([BUILD / manual[:-2], "--help"], text=True)
    options = set(re.findall(r"--[a-z][a-z0-9-]+", usage))
    if manual == "vkinfer.1":
        options |= {
            f"--{name}" for name in find(r'^    LONG\(\w+, "(.+?)"', "client/cli/options.c")
        }
    assert options
    assert missing(options - {"--help", "--version"}, manual) == set()


def test_the_library_s_manual_has_what_it_exports_and_declares():
    exported = find(r"^ +(vki_\w+);", "client/lib/libvkinfer.map")
    assert set(re.findall(r"^\.Fo (\w+)", MANUALS["libvkinfer.3"].read_text(), re.M)) == exported
    assert missing(find(r"\b(?:vki|VKI)_\w+", "client/include/vkinfer.h"), "libvkinfer.3") == set()


def test_every_request_and_error_is_in_the_protocol_s_manual():
    schema = (SOURCE / "proto/vkinfer.proto").read_text()
    bodies = re.search(r"^message Request \{.*?oneof \w+ \{(.*?)\}", schema, re.M | re.S)[1]
    requests = re.findall(r"^ +\w+ (\w+) = \d+;", bodies, re.M)
    errors = re.findall(r"(\w+) = \d+;", re.search(r"enum ErrorCode \{(.*?)\}", schema, re.S)[1])
    items = " ".join(find(r"^\.It (?:Cm|Dv) (.*)", "man/vkinfer-protocol.7")).split()
    assert "run" in requests
    assert {*requests, *errors} - set(items) == set()


@pytest.mark.parametrize("page", MARKDOWN, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, heading in re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / (name or page.name)
        assert target.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert heading in {re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles}
