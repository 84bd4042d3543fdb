import asyncio
import re
import subprocess
import sys

import pytest

import glasshound
from glasshound import events
from glasshound.core.events import TYPES
from support import ROOT
from support.rig import lines
from support.scripted import call, say, shell


def test_a_turn_is_an_iterator_of_events(rig):
    rig.model.script[:] = [shell("touch a"), say("Made it.")]
    seen = list(glasshound.run("Make a.", model="scripted", folder=rig.project, mode="yes"))
    assert isinstance(seen[0], events.RunStart) and seen[-1].reply == "Made it." and (rig.project / "a").exists()
    list(glasshound.run("More.", session=seen[0].session))
    assert rig.sent("user") == ["Make a.", "More."]


def test_approve_decides_and_may_be_async(rig):
    rig.model.script[:] = [shell("touch a"), shell("touch b")]

    async def approve(request):
        return request.subject == "touch b"

    async def collect():
        return [event async for event in glasshound.arun("Go.", model="scripted", folder=rig.project, approve=approve)]

    assert [e.outcome for e in asyncio.run(collect()) if e.type == "tool_result"] == ["refused", "ok"]
    assert [file.name for file in rig.project.iterdir()] == ["b"]


def test_leaving_the_loop_stops_the_turn_and_frees_the_session(rig):
    rig.model.script[:] = [shell("sleep 60")]
    for event in glasshound.run("Go.", model="scripted", folder=rig.project, mode="yes"):
        if event.type == "tool_start":
            break
    assert lines(rig.cli("events", event.session).stdout)[-1]["stop_reason"] == "user_stopped"
    rig.turn(flags="-c")


INTERRUPTIBLE = """
import signal, glasshound
from glasshound.journal.recorder import Recorder

signal.signal(signal.SIGINT, signal.default_int_handler)
publish = Recorder.publish

def press(where):
    if where == {where!r}:
        signal.raise_signal(signal.SIGINT)

Recorder.publish = lambda self, event, *more: press("before " + event.type) or publish(self, event, *more)
kept = glasshound.run("Go.", model="scripted", approve=lambda request: press("in approve") or True)
for event in kept:
    press("after " + event.type)
"""


@pytest.mark.slow
@pytest.mark.parametrize("where", ["before step_start", "before request", "in approve", "after tool_start"])
def test_ctrl_c_ends_the_turn_wherever_it_falls(rig, where):
    rig.model.script[:] = [shell("sleep 60")]
    command = [sys.executable, "-c", INTERRUPTIBLE.format(where=where)]
    done = subprocess.run(command, cwd=rig.project, env=rig.env, capture_output=True, text=True, check=False)
    assert done.stderr.count("Traceback") == 1 and done.stderr.endswith("KeyboardInterrupt\n")
    recorded = lines(rig.cli("events", lines(rig.cli("sessions", "--json").stdout)[0]["session"]).stdout)
    assert recorded[-1]["stop_reason"] == "user_stopped"
    assert where != "in approve" or "tool_start" not in [event["type"] for event in recorded]


@pytest.mark.parametrize(("options", "cause"), [({}, "No model"), ({"model": "scripted", "max_step": 2}, "max_steps")])
def test_what_keeps_a_turn_from_starting_is_raised(rig, options, cause):
    with pytest.raises(glasshound.GlasshoundError, match=cause):
        next(glasshound.run("Hi", folder=rig.project, **options))


def test_one_attachment_needs_no_list(rig):
    list(glasshound.run("Hi", model="scripted", folder=rig.project, attach=rig.write("a.txt", "quince").name))
    assert "quince" in rig.sent("user")[0]


def test_inside_a_loop_run_points_to_arun():
    async def notebook():
        next(glasshound.run("Hi"))

    with pytest.raises(glasshound.GlasshoundError, match="arun"):
        asyncio.run(notebook())


def test_every_event_type_is_public():
    assert {kind.__name__ for kind in TYPES.values()} <= set(events.__all__)


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "README.zh-TW.md", "docs/python-api.md", "docs/python-api.zh-TW.md"])
def test_the_examples_in_the_docs_run(rig, page):
    catalog = rig.home / "extra_models.json"
    catalog.write_text(catalog.read_text().replace('"scripted": {', '"smollm2": {'))
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert examples
    for example in examples:
        rig.model.script[:] = [call("calculator", expression="6 * 7"), say("Forty-two.")]
        assert "Forty-two." in subprocess.check_output([sys.executable, "-c", example], cwd=rig.project, text=True)


def test_a_program_gets_the_limits_and_results_of_a_script(rig):
    rig.model.script[:] = [call("create_file", file_path="a.txt", content="a"), shell("touch b"), say('{"n": 1}')]
    limits = {"tools": "Write,Bash", "allow": "Write", "deny": ["run touch *"], "append_system_prompt": "Be quince."}
    *_, end = glasshound.run("Go.", model="scripted", folder=rig.project, output_schema={"type": "object"}, **limits)
    assert (end.output, end.refused, end.changed, end.usage.output_tokens) == ({"n": 1}, 1, ("a.txt",), 24)
    assert len(rig.model.requests[0]["tools"]) == 2
    assert rig.system().endswith("Be quince.")
