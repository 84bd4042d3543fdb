"""Hundreds of calls in one step, under macOS's limit on open files."""

import shlex

import pytest

from support.rig import COMMAND
from support.scripted import call, say, text_of, together


@pytest.fixture(autouse=True)
def few_file_handles(rig):
    wrapper = rig.write(rig.home / "limited", f'#!/bin/sh\nulimit -n 256\nexec {shlex.quote(COMMAND)} "$@"\n')
    wrapper.chmod(0o700)
    rig.command = str(wrapper)
    rig.write("a.txt", "".join(f"word{number}\n" for number in range(300)))


def greps(count):
    return together(*(call("grep", search_string=f"word{number}$") for number in range(count)))


def delegations(prompt, count, **more):
    return together(*(call("invoke_agent", agent_name="coder", prompt=f"{prompt} {n}", **more) for n in range(count)))


def outcomes(events):
    return [event["outcome"] for event in events if event["type"] == "tool_result"]


def test_greps(rig):
    assert outcomes(rig.events(greps(300), say("Done."))) == ["ok"] * 300


@pytest.mark.slow
@pytest.mark.parametrize("background", [False, True])
def test_sub_agents(rig, background):
    events = rig.events(delegations("Help", 300, background=background))
    assert outcomes(events) == ["ok"] * 300
    assert sum(event["type"] == "sub_agent_usage" for event in events) == 300


@pytest.mark.slow
def test_sub_agents_that_fill_every_slot_can_still_start_their_own(rig):
    def answer(body):
        last = body["messages"][-1]
        if last["role"] == "tool":
            assert not any("did not finish" in text_of(message) for message in body["messages"])
            return say("Done.")
        return delegations("Search", 2) if text_of(last).startswith("Delegate") else greps(6)

    events = rig.events(delegations("Delegate", 10), *[answer] * 60)
    assert outcomes(events) == ["ok"] * 10
