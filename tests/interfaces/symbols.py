import subprocess
from pathlib import Path


def exported_symbols(build: Path) -> list[str]:
    """Of libvkinfer, each as NAME@VERSION."""
    command = ["nm", "--dynamic", "--defined-only", "--portability", ".libs/libvkinfer.so"]
    listing = subprocess.run(command, cwd=build, capture_output=True, text=True, check=True).stdout
    rows = [line.split() for line in listing.splitlines()]
    version_node = "A"
    return sorted(name.replace("@@", "@") for name, kind, *_ in rows if kind != version_node)
