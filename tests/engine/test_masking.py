"""Masking changes the record and never the action, and no secret is stored whole."""

import asyncio
import json
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glasshound.core import events
from glasshound.core.secrets import MASK, Secrets
from glasshound.journal.masking import MASKED_ID, StreamMasker
from glasshound.journal.recorder import Recorder
from glasshound.journal.store import Journal
from glasshound.tools.output import OutputCleaner
from support.documents import numbered
from support.driving import drive
from support.scripted import Reply, call, logprob, say, scored, shell

KEY = "sk-scripted-secret"
KEY_LINES = ("MIIEvQ" + "aB1/" * 14, "nQx" + "cD2+" * 15, "Zw9kTail==")
PEM = "\n".join(["-----BEGIN RSA PRIVATE KEY-----", *KEY_LINES, "-----END RSA PRIVATE KEY-----\n"])


def stored(session):
    with Journal() as journal:
        return list(journal.stored_events(session))


def streamed(pieces, pause=0.0):
    """What has come out, with nothing to mark the end of the stream."""

    async def run():
        secrets, out = Secrets(), []
        secrets.add([KEY, f"{KEY}-longer"])
        masker = StreamMasker(secrets, lambda piece, when: out.append(piece))
        for piece in pieces:
            masker.add(piece, 0)
            await asyncio.sleep(pause)
        return out

    return asyncio.run(run())


def text_of(pieces):
    return "".join(piece.text for piece in pieces)


def test_env_shows_no_secret_and_commands_keep_theirs(rig):
    secrets = {"GITHUB_TOKEN": "ghp_" + "a1B2" * 9, "OPENAI_KEY": "sk-proj-" + "Ab1" * 9, "PGPASSWORD": "walrus"}
    rig.env |= secrets | {"DATABASE_URL": "postgres://me:narwhal@db/app"}
    session = rig.events(shell("env; echo $GITHUB_TOKEN > got"), say("Done."))[0]["session"]
    everything = json.dumps(rig.model.requests) + rig.cli("events", session).stdout
    assert [value for value in (*secrets.values(), "narwhal") if value in everything] == []
    assert (rig.project / "got").read_text() == secrets["GITHUB_TOKEN"] + "\n"


@pytest.mark.parametrize(
    "key", ["your-api-key-here", "123456789", "first_output_seconds", 'a1"b\\c2d3e4', "approval_timeout"]
)
def test_tools_run_on_what_the_model_wrote_and_the_journal_has_the_mask(rig, monkeypatch, key):
    monkeypatch.setenv("STRIPE_API_KEY", key)
    steps = shell(f"printf '%s\\n' 'KEY={key}' > a"), call("create_file", file_path="b", content=key), say(key)
    history = stored(drive(rig, *steps, mode="yes")[0].session)
    assert (rig.project / "a").read_text() == f"KEY={key}\n"
    assert (rig.project / "b").read_text() == key
    assert [one.arguments.get("content") for one in history if one.type == "tool_call"] == [None, MASK]
    assert text_of(one for one in history if one.type == "delta").count(MASK) == 3
    assert history[-1].reply == MASK


@pytest.mark.parametrize("text", [PEM, json.dumps({"signer": PEM}), "signer: |\n" + PEM.replace("\n", "\r\n  ")])
def test_a_private_key_in_any_file_or_output_is_neither_sent_nor_stored(rig, text):
    file = rig.write("notes", f"n=1\n{text}")
    edit = call("replace_in_file", file_path="notes", replacements=[{"old_str": "n=1", "new_str": "n=2"}])
    steps = call("read_file", file_path="notes"), shell("cat -n notes; head -4 notes"), edit, say("Done.")
    history = stored(drive(rig, *steps, mode="yes", attach=[file])[0].session)
    everything = repr(history) + json.dumps(rig.model.requests)
    assert [line for line in KEY_LINES if line[1:] in everything] == []
    assert file.read_bytes().decode() == f"n=2\n{text}"


def test_an_edit_cannot_put_the_mask_in_place_of_a_private_key(rig):
    file = rig.write("notes", PEM)
    shown = "\n".join(MASK if line in KEY_LINES else line for line in PEM.split("\n"))
    overwrite = call("create_file", file_path="notes", content=shown, overwrite=True)
    drive(rig, call("read_file", file_path="notes"), overwrite, say("Done."), mode="yes")
    assert numbered(shown) in rig.sent("tool")[0]
    assert file.read_text() == PEM


def test_a_private_key_that_is_printed_a_line_at_a_time_is_masked():
    cleaner = OutputCleaner(Secrets())
    assert "".join(cleaner.feed(line) for line in PEM.encode().splitlines(keepends=True)).count(MASK) == 3


def test_code_that_only_names_a_private_keys_first_line_stays():
    code = 'HEAD = "-----BEGIN PRIVATE KEY-----"\nparts = (HEAD, body,\n  "-----END PRIVATE KEY-----")\n'
    assert OutputCleaner(Secrets()).feed(code.encode()) == code


def test_a_key_of_digits_is_masked_where_it_is_a_number(rig, monkeypatch):
    monkeypatch.setenv("PIN_API_KEY", "123456789")
    history = drive(rig, call("read_file", file_path="a", start_line=123456789), say("Done."))
    assert next(one for one in history if one.type == "tool_call").arguments["start_line"] == MASK
    assert history[-1].stop_reason == "no_tool_call"


@pytest.mark.parametrize(
    "command", [f"cat > f <<EOF\nKEY={MASK}\nEOF", r"sed -i 's/=.*/=\[masked key\]/' f", "echo '[masked......]' > f"]
)
def test_a_command_cannot_put_the_mask_in_place_of_a_key(rig, command):
    file = rig.write("f", f"KEY={KEY}\n")
    drive(rig, shell(command), say("Done."), mode="yes")
    assert file.read_text() == f"KEY={KEY}\n"
    assert "stands for a real key" in rig.sent("tool")[0]


@pytest.mark.parametrize("field", ["content", "reasoning_content"])
def test_a_key_that_is_split_between_deltas_is_not_stored(rig, field):
    chunks = [{field: KEY[start : start + 4]} for start in range(0, len(KEY), 4)]
    history = stored(drive(rig, Reply([*chunks, {"content": " It is"}]))[0].session)
    assert text_of(one for one in history if one.type == "delta") == f"{MASK} It is"


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.lists(st.integers(0, 25), max_size=30))
def test_masking_does_not_depend_on_where_pieces_end(sizes):
    text, pieces = f"sk {KEY}{KEY}-longer s{KEY}-long.", []
    for size in [*sizes, len(text)]:
        pieces.append(events.ToolOutput("call", text[:size]))
        text = text[size:]
    assert text_of(streamed(pieces)) == f"sk {MASK}{MASK} s{MASK}-long."


def test_text_that_begins_no_secret_does_not_wait():
    assert text_of(streamed([events.Delta("One ", "reply"), events.Delta("word", "reply")])) == "One word"


def test_a_slow_stream_shows_a_short_start_and_still_masks_the_rest():
    pieces = [events.Delta(text, "reply") for text in ("It is", KEY[1:9], KEY[9:] + ".")]
    assert text_of(streamed(pieces, pause=0.15)) == f"It is{MASK}."


def test_the_ids_of_a_local_models_tokens_do_not_spell_a_key(tmp_path):
    async def run():
        secrets, rivals = Secrets(), (events.Candidate(7, "rival", 0.5),)
        secrets.add([KEY])
        with Journal() as journal, closing(Recorder(journal, journal.create(tmp_path), secrets)) as recorder:
            for id, text in enumerate(("A ", KEY[:5], "", KEY[5:], ".")):
                recorder.publish(events.Token(id, text, "reply", top=rivals))
            recorder.publish(events.Parsed("", f"A {KEY}.", (), echo={"ids": [0, 1, 2, 3, 4]}))
            return recorder.session

    *tokens, parsed = stored(asyncio.run(run()))
    assert [token.id for token in tokens] == [0, MASKED_ID, MASKED_ID, MASKED_ID, 4]
    assert [len(token.top) for token in tokens] == [1, 0, 0, 0, 1]
    assert parsed.echo == {}


def test_a_servers_tokens_and_their_alternatives_do_not_spell_a_key(rig):
    entries = [logprob("A", 0.5, "The"), logprob(" key", 0.5, KEY), logprob(" is ", 0.5, f" {KEY[3:11]}")]
    entries += [logprob(piece, 0.5, "rival") for piece in (KEY[:3], KEY[3:11], KEY[11:], ".")]
    session = rig.events(scored(*entries))[0]["session"]
    deltas = [event for event in stored(session) if isinstance(event, events.Delta)]
    assert text_of(deltas) == f"A key is {MASK}."
    tokens = [(token.text, len(token.top)) for delta in deltas for token in delta.tokens]
    assert tokens == [("A", 2), (" key", 0), (" is ", 0), (".", 2)]


def test_an_export_masks_what_only_looks_like_a_key_in_tokens_too(rig):
    pieces, other = ["ghp_", "Zq81Lm" * 3, "Xw73Kp" * 3], "ghp_" + "Vb52Tn" * 6
    entries = [logprob("Use", 0.5, other), logprob(" ", 0.5, pieces[1]), *map(logprob, pieces), logprob(" now")]
    session = rig.events(scored(*entries))[0]["session"]
    for format in ("jsonl", "html", "atif"):
        exported = rig.cli("export", session, "--format", format).stdout
        assert " now" in exported
        assert not [part for part in ("Zq81Lm", "Xw73Kp", "Vb52Tn") if part in exported]


def test_a_key_from_a_command_is_masked_in_the_first_prompt(rig):
    rig.write(rig.home / "keys.json", json.dumps({"WORK_KEY": {"command": "echo quince-and-medlar-42"}}))
    catalog = json.loads((rig.home / "extra_models.json").read_text())
    catalog["scripted"]["custom_endpoint"]["api_key"] = "$WORK_KEY"
    rig.write(rig.home / "extra_models.json", json.dumps(catalog))
    turn = rig.turn(say("No."), prompt="Is quince-and-medlar-42 my key?", flags="--json")
    assert f"Is {MASK} my key?" in turn.stdout
    assert "quince-and-medlar-42" not in turn.stdout
