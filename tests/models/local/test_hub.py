"""Downloads from a hub on loopback. The client reads its address on import, so each case is a process."""

import os
import resource
import signal
import subprocess
import sys

import pytest

from support.hub import Hub
from support.rig import lines

pytestmark = pytest.mark.torch
SCRIPT = """
import asyncio, msgspec, sys
from glasshound.core.messages import Sampling, UserMessage
from glasshound.models.base import ModelRequest
from glasshound.core.settings import Settings
from glasshound.core.errors import GlasshoundError
from glasshound.models.local.model import LocalModel

async def main(source):
    request = ModelRequest((), [UserMessage("Hi")], sampling=Sampling(max_new_tokens=1))
    try:
        async for event in LocalModel(source, Settings()).stream(request):
            print(msgspec.json.encode(event).decode(), flush=True)
    except GlasshoundError as error:
        print(msgspec.json.encode({"type": error.code, "message": str(error)}).decode())
        assert "torch" not in sys.modules, "a refusal waited for torch"

for source in sys.argv[1:]:
    asyncio.run(main(source))
"""


class AskedHub(Hub):
    def start(self, *sources, largest_file=None):
        def prepare():
            if largest_file:
                resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))

        command, pipe = [sys.executable, "-B", "-c", SCRIPT, *sources], subprocess.PIPE
        env = {"PATH": os.environ["PATH"], "HOME": str(self.folder.parent)} | self.env
        return subprocess.Popen(command, env=env, stdout=pipe, stderr=pipe, text=True, preexec_fn=prepare)

    def run(self, *sources, **options):
        out, err = self.start(*sources, **options).communicate(timeout=120)
        assert err == ""
        return lines(out)


@pytest.fixture
def hub(tiny):
    hub = AskedHub(tiny)
    yield hub
    hub.close()


def test_only_the_needed_files_are_fetched_and_only_once(hub, tiny):
    events = hub.run("some/model")
    size = (tiny / "model.safetensors").stat().st_size
    assert {"type": "progress", "stage": "download", "done": size, "total": size} in events
    assert set(hub.asked) == {"config.json", "tokenizer.json", "model.safetensors"}
    hub.asked.clear()
    assert hub.run("some/model")[-1]["type"] == events[-1]["type"] == "parsed"
    assert hub.asked == []


def test_refusals(hub, tiny):
    (tiny / "model.safetensors").rename(tiny / "pytorch_model.bin")
    events = hub.run("status/401", "status/403", "status/404", "status/500", "only/pickles")
    codes = [event["type"].removeprefix("local.") for event in events if event["type"] != "progress"]
    assert codes == ["refused", "refused", "not_on_hub", "hub_failed", "no_weights"]
    assert "pytorch_model.bin" not in hub.asked


def test_an_unknown_family_is_refused_before_its_weights(hub, reconfigure):
    reconfigure(model_type="mamba")
    assert "model_type mamba" in hub.run("some/model")[-1]["message"]
    assert set(hub.asked) == {"config.json"}


def test_no_network(hub):
    hub.close()
    (error,) = hub.run("some/model")
    assert error["type"] == "local.no_network"
    assert hub.env["HF_ENDPOINT"] in error["message"]


def test_offline_mode(hub):
    hub.env["HF_HUB_OFFLINE"] = "1"
    assert [event["type"] for event in hub.run("some/model")] == ["local.offline"]


def test_a_write_that_fails_halfway_leaves_nothing(hub, tiny):
    error = hub.run("some/model", largest_file=50_000)[-1]
    assert error["type"] == "local.cannot_store"
    assert hub.env["HF_HOME"] in error["message"]
    assert not list(tiny.parent.rglob("*.incomplete"))


@pytest.mark.parametrize("command", ["-p Hi -m local:some/model", "models pull some/model"])
def test_ctrl_c_ends_the_process_though_the_download_hangs(hub, rig, command):
    """Through the real command: a bare `asyncio.run` misses a signal that comes just as its loop goes to sleep."""
    hub.stalls = True
    rig.env |= hub.env | {"HF_HUB_DOWNLOAD_TIMEOUT": "600"}
    process = rig.start(*command.split())
    assert hub.stalled.wait(120)
    process.send_signal(signal.SIGINT)
    _, err = process.communicate(timeout=60)
    assert process.returncode == 130 and "Stopped" in err and "Traceback" not in err
