"""Homes that earlier versions wrote. These files are never made again."""

import json
import tarfile
from pathlib import Path

import pytest

import glasshound
from glasshound.journal.schema import MIGRATIONS
from glasshound.journal.store import Journal
from support.rig import lines
from support.scripted import say

STORED = Path(__file__).parent / "stored"


@pytest.fixture(params=sorted(STORED.iterdir()), ids=lambda path: path.name)
def said(rig, request):
    with tarfile.open(request.param) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # Debian 12's Python has none
        archive.extractall(rig.home)
    return json.loads((rig.home / "said.json").read_text())


def as_then(now, then):
    """Without the fields that were added since."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: as_then(now[name], then[name]) for name in then}
    if isinstance(now, list) and isinstance(then, list):
        return [as_then(*pair) for pair in zip(now, then, strict=True)]
    return now


def test_todays_format_has_a_home():
    assert (STORED / f"format-{len(MIGRATIONS)}.tar.xz").exists()


def test_every_session_and_event_reads_as_it_did(rig, said):
    assert as_then(lines(rig.cli("sessions", "--json").stdout), said["sessions"]) == said["sessions"]
    for session, events in said["events"].items():
        assert as_then(lines(rig.cli("events", session).stdout), events) == events
        assert rig.cli("export", session).returncode == 0


def test_a_session_goes_on_with_its_picture_and_without_its_rewound_turn(rig, said):
    rig.model.script[:] = [say("Yes.")]
    *_, end = glasshound.run("Still there?", session="edits", folder=rig.project)
    assert (end.reply, end.turn) == ("Yes.", 4)
    assert [text.split("\n")[0] for text in rig.sent("user")] == ["Edit the notes.", "Touch.", "Still there?"]
    assert "data:image/" in json.dumps(rig.model.requests[-1])


def test_snapshots_still_give_the_files(rig, said):
    assert rig.cli("fork", "edits", "--step", "2", "--worktree", "then").returncode == 0
    assert (rig.project / "then/notes.txt").read_text().startswith("第一版\n")


def test_a_stored_session_keeps_its_name_and_takes_a_checkpoint(rig, said):
    with Journal() as journal:
        assert {info.kind for info in journal.sessions(checkpoints=True)} == {"session"}
        journal.save_checkpoint(journal.find("edits").session, "mark")
    for session, prompt in [("edits", "Later."), ("mark", "Instead.")]:
        rig.model.script[:] = [say("Yes.")]
        list(glasshound.run(prompt, session=session, folder=rig.project))
    assert [text.split("\n")[0] for text in rig.sent("user")] == ["Edit the notes.", "Touch.", "Instead."]
