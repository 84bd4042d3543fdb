"""A local model under pi, which must wait for it however long it is silent."""

import asyncio
import json
import sys
import time

import pytest

from glasshound.engine.options import SessionOptions
from glasshound.engine.session import Session
from support import ROOT
from support.driving import of, play
from support.pi import lend_pi
from support.rig import lines
from support.serving import STALL

pytestmark = [pytest.mark.torch, pytest.mark.pi]
IDLE_SECONDS = 4


def test_pi_waits_past_its_idle_timeout(rig, tiny, monkeypatch):
    lend_pi(rig, monkeypatch)
    rig.write(rig.home.parent / ".pi/agent/settings.json", json.dumps({"httpIdleTimeoutMs": IDLE_SECONDS * 1000}))
    rig.write("script.json", json.dumps(f"Hel{STALL}lo."))
    config = json.loads((tiny / "config.json").read_text())
    rig.write(tiny / "config.json", json.dumps(config | {"max_position_embeddings": 100_000}))
    rig.command = sys.executable
    rig.add_python_path(ROOT / "tests")
    flags = ("--harness", "pi", "--json", "--set", "max_retries=0")
    process = rig.start("-m", "support.serving", "-p", "Hi.", "-m", f"local:{tiny}", *flags)
    assert any(json.loads(line)["type"] == "token" for line in process.stdout), process.stderr.read()
    time.sleep(IDLE_SECONDS + 2)
    rig.write("released", "")
    end = lines(process.stdout.read())[-1]
    assert (end["stop_reason"], end["reply"]) == ("no_tool_call", "Hello.")


def test_a_setting_that_was_taken_back_no_longer_counts(rig, tiny, monkeypatch):
    lend_pi(rig, monkeypatch)
    config = json.loads((tiny / "config.json").read_text())
    rig.write(tiny / "config.json", json.dumps(config | {"max_position_embeddings": 100_000}))
    settings = {"seed": 7, "max_new_tokens": 2, "use_tools": False}

    async def turns():
        async with Session(
            SessionOptions(rig.project, model=f"local:{tiny}", harness="pi", settings=settings)
        ) as session:
            first = await play(rig, session)
            session.set("seed", "")
            return first + await play(rig, session)

    assert [info.decoding.get("seed") for info in of(asyncio.run(turns()), "model_info")] == [7, None]
