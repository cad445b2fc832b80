import os

from tests.soak.run import parse, soak


def test_a_short_soak():
    validate = ["--gpu", "validation=yes"] if os.environ.get("VKINFER_TEST_VALIDATE") else []
    assert soak(parse(["--jobs", "1000", "--no-levels", *validate])) == []
