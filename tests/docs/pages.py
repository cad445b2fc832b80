"""Reads the docs and the manuals."""

import re
import subprocess
from pathlib import Path

from tests.support.daemon import SOURCE

MARKDOWN = [SOURCE / "README.md", *sorted(SOURCE.glob("docs/*.md"))]


def fenced(page: Path, language: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def manual_examples(name: str) -> list[str]:
    section = (SOURCE / "man" / name).read_text().partition(".Sh EXAMPLES\n")[2]
    found = re.findall(r"^\.Dl ([^\n]*)|^\.Bd -literal[^\n]*\n(.*?)^\.Ed", section, re.M | re.S)
    return [(line or block).replace("\\e", "\\") for line, block in found]


def rendered(manual: Path) -> str:
    """As it is read, but with no line broken."""
    text = subprocess.check_output(["mandoc", "-Tascii", "-Owidth=1000", manual], text=True)
    return re.sub(".\b", "", text)
