"""The Python files in the working folder are never imported, by Glasshound or by a Python program that it starts."""

import sys

import pytest

from support.mcp_rig import HERE, pids, set_up
from support.scripted import call, say, shell
from support.sites import Answer, Site

SHADOWED = ("msgspec", "typing", "json", "argparse", "asyncio", "inspect", "signal", "dataclasses", "mcp", "bs4")


@pytest.fixture
def ran(rig):
    """The file in which a module of the project would leave its name."""
    mark = rig.project.parent / "ran"
    for name in SHADOWED:
        for folder in (".", "lib"):
            rig.write(f"{folder}/{name}.py", f"open({str(mark)!r}, 'a').write(__name__)\nraise SystemExit(9)")
    return mark


@pytest.mark.slow
@pytest.mark.parametrize("path", ["/nowhere:", ":/nowhere", "/a::/b", ".", "lib", "../project/"])
def test_a_relative_pythonpath_reaches_only_the_agents_commands(rig, ran, path):
    rig.env["PYTHONPATH"] = path
    rig.turn(shell('echo "[$PYTHONPATH][$PYTHONSAFEPATH]"'), say("ok"))
    assert f"[{path}][]" in rig.sent("tool")[0]
    assert not ran.exists()


@pytest.mark.parametrize("path", ["", "."])
def test_python_dash_m(rig, ran, path):
    rig.command, rig.env["PYTHONPATH"] = sys.executable, path
    assert rig.cli("-m", "glasshound", "sessions").returncode == 0
    assert not ran.exists()


@pytest.mark.slow
def test_an_absolute_entry_is_the_users_choice(rig, ran):
    rig.env["PYTHONPATH"] = f"{rig.project}:."
    assert rig.cli("sessions").returncode == 9


@pytest.mark.slow
def test_a_made_tools_process(rig, ran):
    rig.env["PYTHONPATH"] = "."
    code = 'def hello():\n    """Greet."""\n    return "greetings"\n'
    make = call("universal_constructor", action="create", tool_name="hello", python_code=code)
    rig.turn(
        make, call("universal_constructor", action="call", tool_name="hello"), say("ok"), flags="--yes -a toolsmith"
    )
    assert rig.sent("tool")[-1] == "greetings"
    assert not ran.exists()


@pytest.mark.slow
def test_the_page_converters_process(rig, ran):
    rig.env["PYTHONPATH"] = "."
    with Site() as site:
        rig.turn(call("fetch_url", url=site.serve(Answer("<h1>Pears</h1>"))), say("ok"), flags="--yes -a researcher")
    assert "# Pears" in rig.sent("tool")[0]
    assert not ran.exists()


@pytest.mark.slow
def test_the_users_own_mcp_server(rig, ran):
    rig.env["PYTHONPATH"] = f"{HERE}:"
    set_up(rig, moody={"command": sys.executable, "args": ["-m", "moody_mcp_server", "{}"]})
    rig.turn(say("ok"))
    assert pids(rig)
    assert not ran.exists()
