"""Writes this version's wire messages and exported symbols into tests/fixtures/VERSION.

Run it before a release. Those of a version that is out must never change."""

import argparse
import json
import re
from collections.abc import Iterable
from pathlib import Path

from tests.interfaces import conversation
from tests.interfaces.samples import samples
from tests.interfaces.schema import Schema
from tests.interfaces.symbols import exported_symbols
from tests.support.daemon import BUILD, SOURCE


def write_lines(path: Path, lines: Iterable[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines))
    print(path.relative_to(SOURCE))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=BUILD, help="the folder with the library")
    options = parser.parse_args()
    [version] = re.findall(r"AC_INIT\(.*\[(\d+\.\d+)", (SOURCE / "configure.ac").read_text())
    folder = SOURCE / "tests/fixtures" / version / "interfaces"
    folder.mkdir(parents=True, exist_ok=True)

    schema = Schema()
    write_lines(folder / "symbols.txt", exported_symbols(options.build))
    write_lines(folder / "messages.jsonl", map(json.dumps, samples(schema)))
    write_lines(folder / "conversation.jsonl", map(json.dumps, conversation.record(schema)))
    (folder / "conversation.onnx").write_bytes(conversation.MODEL.SerializeToString())


if __name__ == "__main__":
    main()
