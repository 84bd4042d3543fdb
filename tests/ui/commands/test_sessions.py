import sqlite3

import pytest

from support.rig import lines
from support.scripted import say


def test_sessions_are_listed_named_searched_and_deleted(rig):
    first = rig.events(say("A MÉDLAR, 100% ripe."), prompt="first")[0]["session"]
    second = rig.events(say("ok"), prompt="second")[0]["session"]

    def listed(*flags):
        return [info["session"] for info in lines(rig.cli("sessions", "--json", *flags).stdout)]

    assert listed() == [second, first]
    assert listed("--search", "médlar") == listed("--search", "%") == listed("--search", "100% ripe") == [first]
    assert listed("--search", "ripe médlar") == listed("--search", first[:6]) == []  # `prune` deletes what matches
    assert rig.cli("sessions", "rename", first[:6], "Fruit").returncode == 0
    assert "already called" in rig.cli("sessions", "rename", second, "fruit").stderr
    rig.turn(flags="-r fruit")
    assert rig.sent("user")[0] == "first" and listed() == [first, second]
    assert rig.cli("sessions", "delete", "Fruit").returncode == 0 and listed() == [second]


@pytest.mark.slow
def test_pruning_spares_recent_and_named_sessions(rig):
    named, old, recent = (rig.events()[0]["session"] for _ in range(3))
    rig.cli("sessions", "rename", named, "keep")
    with sqlite3.connect(rig.home / "journal.db") as db:
        db.execute("UPDATE sessions SET updated = updated - 40 * 86400 WHERE session != ?", [recent])
    assert old in rig.cli("sessions", "prune", "--older-than", "30", "--dry-run").stdout
    assert len(lines(rig.cli("sessions", "--json").stdout)) == 3
    rig.cli("sessions", "prune", "--older-than", "30")
    assert {info["session"] for info in lines(rig.cli("sessions", "--json").stdout)} == {named, recent}
