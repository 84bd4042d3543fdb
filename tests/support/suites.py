"""A pytest plugin that splits the tests in two by the markers in pyproject.toml, and names what a run left out.

A test with none of those markers is in the quick suite. A test with any of them is in the full suite.
"""

import ast
import tomllib
from collections import Counter

import pytest

from support import ROOT

_DECLARED = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["pytest"]["ini_options"]["markers"]
NEEDS = dict(line.split(": ", 1) for line in _DECLARED)
# The markers that each suite leaves out. `full` leaves out the tests that have none.
EXCLUDED = {"quick": set(NEEDS), "quick+slow": set(NEEDS) - {"slow"}, "full": set()}
LEFT_OUT = pytest.StashKey[dict[str, str]]()  # a marker for each test function


def pytest_addoption(parser):
    parser.addoption(
        "--suite",
        choices=list(EXCLUDED),
        help="quick: tests with no marker; quick+slow: also those marked only `slow`; full: tests with a marker",
    )


def pytest_configure(config):
    config.stash[LEFT_OUT] = {}


def excluding_marker(config, markers):
    """Return the first of these markers that this run leaves out, or None."""
    excluded = EXCLUDED.get(config.getoption("suite"), ())
    return next((name for name in NEEDS if name in markers and name in excluded), None)


def markers_of_file(tree):
    """Return the names in a module's `pytestmark`, read from its source."""
    for node in tree.body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "pytestmark":
            marks = node.value.elts if isinstance(node.value, ast.List) else [node.value]
            return {ast.unparse(mark).removeprefix("pytest.mark.") for mark in marks}
    return set()


class Module(pytest.Module):
    """A file that is left out whole is never imported, because what it imports may not be installed."""

    def collect(self):
        tree = ast.parse(self.path.read_bytes())
        if not (marker := excluding_marker(self.config, markers_of_file(tree))):
            return super().collect()
        for node in tree.body:
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith("test"):
                self.config.stash[LEFT_OUT][f"{self.nodeid}::{node.name}"] = marker
        return []


def pytest_pycollect_makemodule(module_path, parent):
    return Module.from_parent(parent, path=module_path)


@pytest.hookimpl(trylast=True)  # after -k and -m, so that only tests that were asked for count as left out
def pytest_collection_modifyitems(config, items):
    selected, deselected = [], []
    for item in items:
        markers = {mark.name for mark in item.iter_markers()} & NEEDS.keys()
        if marker := excluding_marker(config, markers):
            config.stash[LEFT_OUT].setdefault(item.nodeid.partition("[")[0], marker)
        is_left_out = marker or (config.getoption("suite") == "full" and not markers)
        (deselected if is_left_out else selected).append(item)
    config.hook.pytest_deselected(items=deselected)
    items[:] = selected


def pytest_sessionfinish(session):
    """Under xdist only the workers collect, so they send the list back."""
    if hasattr(session.config, "workeroutput"):
        session.config.workeroutput["left_out"] = session.config.stash[LEFT_OUT]


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    node.config.stash[LEFT_OUT].update(getattr(node, "workeroutput", {}).get("left_out", {}))


def pytest_terminal_summary(terminalreporter, config):
    if not (counts := Counter(config.stash[LEFT_OUT].values())):
        return
    terminalreporter.section(f"left out: {counts.total()} test functions, whole or in part")
    terminalreporter.line(f"{'count':>5}  {'marker':<11} needs")
    for marker, needs in NEEDS.items():
        if counts[marker]:
            terminalreporter.line(f"{counts[marker]:>5}  {marker:<11} {needs}")
    terminalreporter.line("To install what they need and run them: scripts/test-full [FILE | -m MARKER]")
