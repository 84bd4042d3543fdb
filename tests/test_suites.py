"""The split of the tests between scripts/test and scripts/test-full."""

import os
import re
import subprocess
import sys

import pytest

from support import ROOT

FILES = {
    "test_mixed.py": """
import pytest
def test_plain(): ...
@pytest.mark.slow
def test_slow(): ...
@pytest.mark.parametrize("harness", ["native", pytest.param("pi", marks=pytest.mark.pi)])
def test_both(harness): ...
""",
    "test_heavy.py": """
import pathlib, pytest
pathlib.Path("imported").touch()
pytestmark = [pytest.mark.slow, pytest.mark.torch]
def test_one(): ...
def test_two(): ...
""",
}


@pytest.mark.parametrize(
    ("flags", "passed", "left_out"),
    [
        ("--suite quick", "plain both[native]", {"torch": "2", "pi": "1", "slow": "1"}),
        ("--suite quick -n 1", "plain both[native]", {"torch": "2", "pi": "1", "slow": "1"}),
        ("--suite quick+slow", "plain both[native] slow", {"torch": "2", "pi": "1"}),
        ("--suite full", "slow both[pi] one two", {}),
    ],
)
def test_a_suite_runs_its_tests_and_names_the_others(tmp_path, flags, passed, left_out):
    for name, source in FILES.items():
        (tmp_path / name).write_text(source)
    command = [sys.executable, "-m", "pytest", "-p", "support.suites", "-rp", *flags.split()]
    env = {**os.environ, "PYTHONPATH": str(ROOT / "tests")}
    output = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, check=True).stdout
    assert set(re.findall(r"(?m)^PASSED \S+::test_(\S+)", output)) == set(passed.split())
    assert {marker: count for count, marker in re.findall(r"(?m)^ +(\d+)  (\w+) ", output)} == left_out
    assert ("scripts/test-full" in output) == bool(left_out)
    assert (tmp_path / "imported").exists() == ("one" in passed)
