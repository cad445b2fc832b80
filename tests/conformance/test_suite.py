import os

import pytest

from tests.conformance.cases import INSTALLED_DATA, KINDS, find_cases
from tests.conformance.run import read_known, run_cases, surprises

CASES = find_cases(INSTALLED_DATA)


@pytest.mark.parametrize("kind", KINDS)
def test_only_known_cases_do_not_pass(runner, kind):
    cases = {name: path for name, path in CASES.items() if name.startswith(f"{kind}/")}
    assert cases
    assert surprises(run_cases(runner, cases, os.cpu_count())) == []


def test_known_cases_exist():
    assert read_known().keys() <= CASES.keys()
