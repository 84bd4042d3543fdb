import pytest

from support.driving import drive, of, outcomes
from support.language_servers import Toy, results
from support.scripted import call, tool_names


def find(name, **more):
    return call("find_symbol", name=name, **more)


@pytest.mark.parametrize(
    "asked", [find("總計"), find("def Cart.總計(self)"), find("總計", path="use.toy", line=2), find("總計", path="lib")]
)
def test_a_name_is_enough_and_columns_are_counted_in_utf_16(rig, asked):
    Toy(rig)
    rig.write("lib/cart.toy", "😀😀 def 總計\n")
    rig.write("use.toy", "\ufeff  😀😀中 總計()\r\n")
    assert results(rig, asked) == [
        "Definition:\nlib/cart.toy:1: 😀😀 def 總計\nReferences (1):\nuse.toy:1: 😀😀中 總計()"
    ]


def test_many_references_are_cut_and_counted(rig):
    Toy(rig)
    rig.write("a.toy", "def total\n" + "total()\n" * 500)
    lines = results(rig, find("total"))[0].splitlines()
    assert (lines[2], lines[-1], len(lines)) == ("References (500):", "… and 440 more", 64)


@pytest.mark.parametrize("where", [{}, {"path": "a.toy"}])
def test_denied_and_secret_files_are_never_shown_whatever_the_server_says(rig, where):
    outside, env = rig.write("../outside.toy", "vault").resolve(), rig.write(".env", "total=vault")
    Toy(rig, outside.as_uri(), env.as_uri(), "untitled:total", "file:///no%00file")
    rig.write("a.toy", "def total\n")
    (rig.project / "link.toy").symlink_to(rig.write("private/b.toy", "total = vault\n"))
    rig.write(rig.home / "allow_rules.txt", "deny read private/**\n")
    (result,) = results(rig, find("total", **where))
    assert result.splitlines() == ["Definition:", f"{outside}:1", "a.toy:1: def total", "References (0):"]


def test_it_passes_the_same_approval_check_as_a_read(rig):
    Toy(rig)
    for name in ("private/a.toy", "../a.toy", "a.toy"):
        rig.write(name, "def total\n")
    rig.write(rig.home / "allow_rules.txt", "deny read private/**\n")
    script = [find("total", path=name) for name in ("private/a.toy", "../a.toy", "a.toy")]
    assert outcomes(drive(rig, *script, mode="read_only")) == ["refused", "refused", "ok"]


def test_what_cannot_be_answered_says_what_to_do(rig, monkeypatch):
    Toy(rig)
    monkeypatch.setenv("PATH", "/nowhere")
    rig.write("a.go", "func total() {}\n")
    rig.write("a.txt", "total\n")
    absent, unknown, misspelt, empty = results(
        rig, find("total"), find("total", path="a.txt"), find("totl"), find("()")
    )
    assert "gopls" in absent and "Use grep" in absent
    assert unknown == "No language server covers a.txt. Use grep."
    assert "No source file in . has the name totl" in misspelt
    assert "Give the symbol's name" in empty


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "is_offered"), [("coder", False), ("planner", True), ("reviewer", True)])
def test_coder_loads_it_on_demand_and_the_readers_have_it(rig, agent, is_offered):
    Toy(rig)
    rig.write("packages/one/src/a.toy", "")
    rig.turn(flags=f"-a {agent}")
    assert ("find_symbol" in tool_names(rig.model.requests[0])) == is_offered
    assert "find_symbol" in str(rig.model.requests[0]["tools"])


@pytest.mark.parametrize(("trusted", "file"), [(False, "a.toy"), (True, "a.txt")])
def test_the_reviewer_is_not_offered_it_where_it_cannot_work(rig, trusted, file):
    Toy(rig, trusted=trusted)
    rig.write(file, "")
    drive(rig, default_agent="reviewer")
    assert "find_symbol" not in tool_names(rig.model.requests[0])


def test_disabling_the_plugin_leaves_no_warning(rig):
    events = drive(rig, default_agent="reviewer", disabled_plugins="language_servers")
    assert not of(events, "notice")
