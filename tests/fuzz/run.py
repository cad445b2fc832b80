"""Runs libFuzzer targets, one after the other, each for an amount of processor time."""

import argparse
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

from tests.fuzz.seeds import MAKERS, ROOT, SEED_BYTES_MAX, make_seeds

POLL_SECONDS = 1
REPORT_LINES = 60
MEMORY_MB = 2000
USER_TICKS, SYSTEM_TICKS = 11, 12  # fields of /proc/PID/stat, counted after the name


def processor_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[USER_TICKS]) + int(fields[SYSTEM_TICKS])) / os.sysconf("SC_CLK_TCK")


def fuzz(target: str, options: argparse.Namespace) -> bool:
    work = options.fuzz_build / "campaign"
    seeds = make_seeds(target, work / "seeds", options.build)
    corpus, log = work / target, work / f"{target}.log"
    corpus.mkdir(exist_ok=True)
    command = [
        options.fuzz_build / "tests/fuzz" / target,
        f"-max_len={SEED_BYTES_MAX}",
        f"-timeout={options.timeout}",
        f"-rss_limit_mb={MEMORY_MB}",
        f"-artifact_prefix={work}/{target}-",
        "-print_final_stats=1",
        corpus,
        seeds,
        ROOT / "tests/fuzz/corpus" / target,
    ]
    environment = os.environ | {
        "UBSAN_OPTIONS": "print_stacktrace=1",
        "LSAN_OPTIONS": f"suppressions={ROOT}/tests/driver-leaks:print_suppressions=0",
    }

    seconds = 0.0
    with log.open("w") as output:
        fuzzer = subprocess.Popen(command, stderr=output, env=environment)
        while fuzzer.poll() is None:
            seconds = processor_seconds(fuzzer.pid)
            if seconds >= options.seconds:
                fuzzer.send_signal(signal.SIGUSR1)
            time.sleep(POLL_SECONDS)

    text = log.read_text(errors="replace")
    if fuzzer.returncode != 0:
        print("\n".join(text.splitlines()[-REPORT_LINES:]))
    runs = re.search(r"number_of_executed_units: (\d+)", text)
    verdict = "clean" if fuzzer.returncode == 0 else f"FAILED, see {log}"
    print(f"{target}: {runs[1] if runs else 0} runs in {seconds:.0f} CPU seconds: {verdict}")
    return fuzzer.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"of {', '.join(MAKERS)}; by default all")
    parser.add_argument("--seconds", type=float, default=600, help="of processor time a target")
    parser.add_argument("--timeout", type=int, default=30, help="seconds that one input may take")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="with the other tests")
    parser.add_argument("--fuzz-build", type=Path, default=ROOT / "build-fuzz")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(MAKERS):
        parser.error(f"no such target: {', '.join(unknown)}")
    verdicts = [fuzz(target, options) for target in options.targets or MAKERS]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
