import asyncio
import json
import os
import shutil
import signal
from contextlib import closing
from pathlib import Path

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import home
from glasshound.core.messages import UserMessage
from glasshound.core.settings import Settings
from glasshound.models.base import ModelRequest
from glasshound.models.local.model import LocalModel, _weights_cache
from support.hub import Hub
from support.rig import lines, soon
from support.vllm_engine import Engine
from support.vllm_mock import MockVllm

pytestmark = pytest.mark.vllm
END = "<|im_end|>"


@pytest.fixture
def engine(tmp_path, monkeypatch):
    def start(*args, **options):
        mock = MockVllm(*args, **options)
        mock.script, mock.passes, mock.hold_after = engine.script, [(1, 2)], engine.hold_after
        return mock

    engine = Engine(tmp_path, start)
    engine.script, engine.hold_after = [f"Hi{END}"] * 3, None
    monkeypatch.setenv("PATH", str(engine.bin))  # so that no real Docker and no nvidia-smi can be found
    yield engine
    _weights_cache().clear()
    assert not engine.running and not engine.faults
    engine.close()


@pytest.fixture
def qwen(members):
    return members("qwen3_5_nothink").folder


def model(folder, **settings):
    return LocalModel(str(folder), Settings(**settings), "vllm_docker")


def mounted(service):
    return {mount["target"]: mount["source"] for mount in service["volumes"] if mount["type"] == "bind"}


@pytest.mark.parametrize(
    ("device", "has_gpu", "gpu"), [(None, False, None), (None, True, "0"), (" CPU", True, None), ("cuda:2", True, "2")]
)
def test_it_starts_on_loopback_with_a_pinned_image_and_the_model_read_only(engine, ask, qwen, device, has_gpu, gpu):
    if has_gpu:
        (engine.bin / "nvidia-smi").touch(0o755)
    step = ask(model(qwen, device=device, context_window=600, dtype="bfloat16"), "Hello")

    (service,) = engine.services
    assert service["image"] == f"vllm/vllm-openai{'' if gpu else '-cpu'}:v0.35.0"
    devices = service.get("deploy", {}).get("resources", {}).get("reservations", {}).get("devices", [])
    assert [(device["driver"], device["device_ids"]) for device in devices] == ([("nvidia", [gpu])] if gpu else [])
    assert [port["host_ip"] for port in service["ports"]] == ["127.0.0.1"]
    assert mounted(service) == {f"/models/main/{file.name}": str(file) for file in qwen.iterdir()}
    assert all(mount["read_only"] for mount in service["volumes"] if mount["type"] == "bind")
    info = step.one("model_info")
    assert (info.backend, info.window, engine.mock.flags["dtype"]) == ("vllm_docker", 600, "bfloat16")
    assert {file.name for file in info.files} == {file.name for file in qwen.iterdir()}
    assert step[0].stage == "start" and step.one("parsed").reply == "Hi" and not step.all("notice")
    assert step.all("token")[0].probability == pytest.approx(0.4) and step.one("model_end").usage.cache_read_tokens


def test_one_container_serves_every_turn_until_a_setting_changes(engine, ask, qwen):
    ask(model(qwen), "Hello")
    assert not ask(model(qwen, temperature=0.5), "Again").all("progress") and len(engine.services) == 1
    assert ask(model(qwen, context_window=700), "Again").one("model_info").window == 700
    assert len(engine.services) == 2 and len(engine.running) == 1


def test_links_and_odd_characters_in_a_path_reach_the_container_as_they_are(engine, ask, qwen, tmp_path):
    blobs, links = shutil.copytree(qwen, tmp_path / "my $HOME: '森' ${x} #1"), tmp_path / "links"
    links.mkdir()
    for file in blobs.iterdir():
        (links / file.name).symlink_to(file)
    ask(model(links), "Hello")
    assert mounted(engine.services[0])["/models/main/config.json"] == str(blobs / "config.json")


def test_the_users_own_file_can_mend_the_image(engine, ask, qwen):
    fix = "services:\r\n  vllm:\r\n    build: ./fix\r\n    image: mended\r\n"
    home().mkdir(parents=True)
    (home() / "vllm-cpu.yaml").write_text(
        f"\ufeff{fix}    entrypoint: [vllm, serve, /models/main, --enforce-eager]\r\n"
    )
    ask(model(qwen), "Hello")
    assert (engine.services[0]["image"], engine.services[0]["build"]["context"]) == ("mended", str(home() / "fix"))
    assert engine.mock.flags["enforce_eager"]


@pytest.mark.parametrize(
    ("settings", "config"),
    [
        ({"speculation": "mtp"}, {"method": "mtp", "num_speculative_tokens": 2}),
        ({"speculation": "lookup", "draft_tokens": 6}, {"method": "ngram", "num_speculative_tokens": 6}),
        ({"speculation": "draft_model"}, {"method": "draft_model", "model": "/models/drafter"}),
    ],
)
def test_speculation(engine, ask, qwen, settings, config):
    step = ask(model(qwen, draft_model=str(qwen), **settings), "Hello")
    assert engine.mock.flags["speculative_config"].items() >= config.items()
    assert ("/models/drafter/model.safetensors" in mounted(engine.services[0])) == ("model" in config)
    end = step.one("model_end")
    assert (end.drafted, end.drafts_kept, end.kept_at, end.turned_down_at) == (2, 1, (1,), (2,))
    assert not step.all("notice")


def test_gemmas_drafter_is_mounted_beside_it(engine, ask, members, tmp_path):
    (assistant := tmp_path / "assistant").mkdir()
    (assistant / "config.json").write_text(json.dumps({"model_type": "gemma4_assistant"}))
    (assistant / "model.safetensors").write_bytes(b"weights")
    engine.script[:] = ["Hi<turn|>"]
    step = ask(model(members("gemma4_v5").folder, speculation="mtp", draft_model=str(assistant)), "Hello")
    config = {"method": "mtp", "model": "/models/drafter", "num_speculative_tokens": 4}
    assert engine.mock.flags["speculative_config"] == config
    assert [file.name for file in step.one("model_info").files if file.drafter] == ["config.json", "model.safetensors"]


def test_what_cannot_work_is_refused_before_anything_starts(engine, ask, qwen, tiny):
    def refusal(folder, **settings):
        with pytest.raises(GlasshoundError) as caught:
            ask(model(folder, **settings), "Hello")
        return caught.value.code

    assert refusal(qwen, device="mps") == "vllm.bad_device"
    assert refusal(tiny, speculation="mtp") == "vllm.no_mtp"
    assert refusal(qwen, speculation="draft_model") == "local.no_drafter"
    assert refusal(qwen, speculation="draft_model", draft_model=str(tiny)) == "local.other_vocabulary"
    (engine.bin / "docker").write_text("#!/bin/sh\nexit 1")  # as without the Compose plugin
    assert refusal(qwen) == "vllm.no_docker"
    (engine.bin / "docker").unlink()
    assert refusal(qwen) == "vllm.no_docker" and not engine.services


def test_a_failed_start_shows_the_cause_and_the_end_of_the_log_without_the_key(engine, ask, qwen):
    engine.log = "\x1b[31mValueError: No memory for the cache\x1b[0m\n" + "  File ...\n" * 500 + "key={key}\nexited\n"
    engine.outcome = "fails"
    with pytest.raises(GlasshoundError) as caught:
        ask(model(qwen), "Hello")
    _, cause, *rest = str(caught.value).splitlines()
    assert cause == "ValueError: No memory for the cache" and rest[-2:] == ["key=[masked key]", "exited"]
    assert len(rest) < 40 and not engine.running


def test_a_container_that_died_shows_its_log_and_is_started_again(engine, ask, qwen):
    ask(model(qwen), "Hello")
    engine.crash("exited with code 137\n")
    with pytest.raises(GlasshoundError, match="code 137"):
        ask(model(qwen), "Hello")
    assert ask(model(qwen), "Hello").one("parsed").reply == "Hi" and len(engine.services) == 2


def test_stop_during_the_start_takes_it_down(engine, qwen):
    engine.outcome = "stalls"

    async def stopped():
        async def listen():
            return [event async for event in model(qwen).stream(ModelRequest((), [UserMessage("Hello")]))]

        turn = asyncio.create_task(listen())
        assert await asyncio.to_thread(soon, lambda: engine.running)
        turn.cancel()

    asyncio.run(stopped())
    assert soon(lambda: not engine.running)


@pytest.fixture
def command(engine, rig, qwen):
    rig.env["PATH"] = str(engine.bin)
    rig.write(rig.home / "glasshound.cfg", "context_window = 50000")
    return ("-p", "Hello", "-m", f"vllm_docker:{qwen}", "--json")


def test_it_is_down_when_the_command_ends(engine, rig, command):
    done = rig.cli(*command, timeout=120)
    assert lines(done.stdout)[-1]["reply"] == "Hi" and not engine.running
    stored = b"".join(file.read_bytes() for file in rig.home.rglob("*") if file.is_file())
    assert engine.services[0]["environment"]["VLLM_API_KEY"].encode() not in stored


def test_a_checkpoint_from_the_hub_comes_with_the_small_files_that_vllm_reads(engine, rig, command, tiny):
    rig.write(tiny / "tokenizer_config.json", "{}")
    with closing(Hub(tiny)) as hub:
        rig.env |= hub.env | {"HF_TOKEN": "hf_0123456789abcdef"}
        assert rig.cli("-p", "Hello", "-m", "vllm_docker:some/model", timeout=120).stdout.strip() == "Hi"
    files = {Path(target).name: Path(source) for target, source in mounted(engine.services[0]).items()}
    assert {name: file.read_bytes() for name, file in files.items()} == {f.name: f.read_bytes() for f in tiny.iterdir()}
    assert not any(file.is_symlink() for file in files.values()) and "hf_0123" not in json.dumps(engine.services)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_it_goes_down_after_a_signal_too(engine, rig, command, number):
    engine.hold_after = 1
    process = rig.start(*command)
    assert soon(lambda: any(engine.running.values()), 120) and engine.mock.held.wait(60)
    os.killpg(process.pid, number)
    process.communicate(timeout=60)
    assert soon(lambda: not engine.running)
