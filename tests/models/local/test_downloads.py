"""`glasshound models list`, `pull` and `remove` against a hub on loopback."""

import json
import re
from importlib.metadata import metadata
from urllib.parse import parse_qs, urlsplit

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.core.settings import Settings
from glasshound.models.local import downloads
from glasshound.models.local.checkpoint import recognise, unknown_family
from glasshound.models.local.hub import folder_in, locate
from glasshound.models.local.menu import menu_item
from support.hub import Hub
from support.terminal import Terminal

SMALL, LARGE = menu_item("smollm2-135m"), menu_item("smollm2")


@pytest.fixture
def hub(tiny, rig):
    hub = Hub(tiny)
    rig.env |= hub.env
    yield hub
    hub.close()


@pytest.fixture
def settings(tmp_path):
    return Settings(model_store=str(tmp_path / "store"))


def put(settings, hub_id, files, revision="a" * 40):
    """As the hub's client stores them."""
    place = folder_in(downloads.store_of(settings), hub_id)
    for folder in (place / "blobs", place / "snapshots" / revision):
        folder.mkdir(parents=True)
    for name, content in files.items():
        (place / "blobs" / name).write_text(content)
        (place / "snapshots" / revision / name).symlink_to(f"../../blobs/{name}")
    return place


@pytest.mark.torch
def test_a_pulled_model_is_listed_runs_offline_and_is_removed(hub, rig, tiny):
    rig.write(rig.home / "glasshound.cfg", "model_store = ~/my models\nmax_new_tokens = 1\n")
    moved = rig.home.parent / "my models"
    assert f"Nothing is downloaded in {moved}" in rig.cli("models", "list").stdout

    pulled = rig.cli("models", "pull", "SmolLM2-135M")
    assert pulled.returncode == 0 and SMALL.hub_id in pulled.stdout and "Downloading" in pulled.stderr
    assert hub.revisions == {(SMALL.hub_id, SMALL.revision)}
    assert not list(tiny.with_name("cache").rglob("*.safetensors"))

    hub.asked.clear()
    megabytes = (
        sum((tiny / name).stat().st_size for name in ("config.json", "tokenizer.json", "model.safetensors")) / 1e6
    )
    assert rig.cli("models").stdout.splitlines()[-1].split() == [SMALL.hub_id, f"{megabytes:.1f}", "MB", SMALL.name]
    rig.write(rig.home / "agents/bare.json", '{"name": "bare", "description": "x", "system_prompt": "x", "tools": []}')
    turn = rig.cli("-p", "Hi", "-m", SMALL.name, "-a", "bare", "--json", timeout=120)
    assert '"type":"token"' in turn.stdout and hub.asked == []

    assert rig.cli("models", "remove", f"local:{SMALL.hub_id}").returncode == 0
    assert not list(moved.glob("models--*"))


@pytest.mark.torch
def test_pull_takes_shards_and_the_drafter_and_asks_for_nothing_twice(hub, rig, tiny):
    (tiny / "model.safetensors").rename(tiny / "model-1-of-1.safetensors")
    (tiny / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"a": "model-1-of-1.safetensors"}}))
    command = ("--set", "speculation=draft_model", "models", "pull", LARGE.name)
    first = rig.cli(*command)
    assert [line.split()[0] for line in first.stdout.splitlines()] == [LARGE.hub_id, SMALL.hub_id]
    assert hub.revisions == {(LARGE.hub_id, LARGE.revision), (SMALL.hub_id, SMALL.revision)}
    hub.asked.clear()
    assert rig.cli(*command).stdout == first.stdout and hub.asked == []


@pytest.mark.torch
def test_pull_takes_what_media_needs_and_remembers_what_the_hub_lacks(hub, rig, tiny, members):
    hub.folder = members("qwen3_5_think").folder
    assert rig.cli("models", "pull", "some/model").returncode == 0
    assert {"chat_template.jinja", "processor_config.json", "model.safetensors"} <= set(hub.asked)
    hub.asked.clear()
    assert rig.cli("models", "pull", "some/model").returncode == 0 and hub.asked == []


@pytest.mark.torch
@pytest.mark.parametrize("model_type", ["gemma4_assistant", "unlisted_assistant"])
def test_pull_takes_an_mtp_drafter_and_a_gguf_file(hub, rig, tiny, reconfigure, model_type):
    reconfigure(model_type=model_type)
    rig.write(tiny / "q4/small.gguf", "GGUF")
    for name in ("some/assistant", "some/quants/q4/small.gguf"):
        assert rig.cli("models", "pull", name).stdout.startswith(f"{name} is on this machine")
    assert set(hub.asked) == {"config.json", "model.safetensors", "q4/small.gguf"}


@pytest.mark.torch
@pytest.mark.parametrize(
    ("name", "cause"), [("qwen3.5-2b", "HTTP 403"), ("smollm2", "HTTP 404"), ("smolm", "name on the menu")]
)
def test_pull_names_the_cause(hub, rig, name, cause):
    hub.refuses |= {"Qwen": 403, "HuggingFaceTB": 404}
    failed = rig.cli("models", "pull", name)
    assert (failed.returncode, failed.stdout, failed.stderr.count("\n")) == (1, "", 1) and cause in failed.stderr


def test_a_model_without_all_its_weights_at_the_pinned_revision_is_unfinished(settings):
    put(settings, SMALL.hub_id, {"model.safetensors": "12345"}, SMALL.revision)
    put(settings, LARGE.hub_id, {"model.safetensors": "12345"})
    index = json.dumps({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}})
    place = put(settings, "google/gemma-4-E2B-it", {"model.safetensors.index.json": index, "1.safetensors": "1"})
    (place / "blobs/2.incomplete").write_text("22")
    put(settings, "other/program", {"pytorch_model.bin": "123"})
    assert {model.hub_id: (model.size, model.unfinished) for model in downloads.stored_models(settings)} == {
        SMALL.hub_id: (5, False),
        LARGE.hub_id: (5, True),
        "google/gemma-4-E2B-it": (len(index) + 3, True),
        "other/program": (3, False),
    }


@pytest.mark.slow
def test_a_model_that_another_program_put_there_is_removed_only_when_confirmed(rig, settings):
    rig.write(rig.home / "glasshound.cfg", f"model_store = {settings.model_store}\n")
    places = [put(settings, f"me/{name}", {"model.safetensors": "1"}) for name in ("tuned", "other")]
    refused = rig.cli("models", "remove", "me/tuned")
    assert refused.returncode == 1
    assert "models remove me/tuned --yes" in refused.stderr
    for answer, is_kept in (("", True), ("y", False)):
        terminal = Terminal(rig, "models", "remove", "me/tuned")
        terminal.see("[y/N]")
        terminal.type(f"{answer}\r")
        terminal.process.wait(30)
        assert places[0].exists() == is_kept
    assert rig.cli("models", "remove", "me/other", "--yes").returncode == 0
    assert not places[1].exists()


@pytest.mark.torch
def test_a_pulled_model_that_another_program_added_to_is_not_removed_unasked(hub, rig, settings):
    rig.write(rig.home / "glasshound.cfg", f"model_store = {settings.model_store}\n")
    assert rig.cli("models", "pull", SMALL.name, timeout=120).returncode == 0
    (snapshot,) = downloads.store_of(settings).glob("*/snapshots/*")
    (snapshot / "adapter.bin").write_text("theirs")
    assert rig.cli("models", "remove", SMALL.name).returncode == 1
    assert snapshot.exists()


@pytest.mark.torch
def test_remove_takes_one_model_and_nothing_outside_the_store(settings, tiny, monkeypatch):
    monkeypatch.chdir(tiny.parent)
    one, twin = (put(settings, hub_id, {"model.safetensors": "1"}) for hub_id in ("some/model", "some/model-2"))
    (one / "snapshots/outside").symlink_to(tiny)
    folder_in(one.parent, "linked/model").symlink_to(tiny)
    for name in (str(tiny), "tiny", "..", "../tiny", "some/*", "some", "", "smollm2"):
        with pytest.raises(GlasshoundError, match="nothing was deleted"):
            downloads.remove(name, settings, bool)
    downloads.remove("Some/Model", settings, bool)
    downloads.remove("linked/model", settings, bool)
    assert list(one.parent.iterdir()) == [twin] and (tiny / "model.safetensors").exists()


def test_doctor_knows_every_extra(rig):
    named = re.findall(r"The `(\w+)` extra", rig.cli("doctor").stdout)
    in_the_base_install = {"keyring", "mcp"}
    assert {*named, *in_the_base_install, "all", "dev", "test"} == set(metadata("glasshound").get_all("Provides-Extra"))


def issue(error):
    link = urlsplit(error.worded("zh-TW").rpartition("：")[2])
    assert str(error).endswith(link.geturl()) and " " not in link.geturl()
    return link._replace(query="").geturl(), {name: value for name, (value,) in parse_qs(link.query).items()}


@pytest.mark.parametrize("tracker", ["https://example.org/issues/", "https://me:p@ss@example.org/issues/new?key=1#a"])
def test_an_unknown_family_links_to_a_filled_in_issue(tracker):
    address, fields = issue(unknown_family("some/model/q4.gguf", "c++ 2", Settings(issue_tracker=tracker)))
    assert address == "https://example.org/issues/new"
    assert fields == {"title": "Add the model family c++ 2", "body": "model_type: c++ 2\nCheckpoint: some/model\n"}


def test_there_is_no_issue_tracker_by_default():
    error = unknown_family("some/model", "mamba", Settings())
    assert str(error).endswith("behind an OpenAI-compatible server.")
    assert error.worded("zh-TW").endswith("執行它。")


@pytest.mark.torch
def test_the_issue_holds_no_path(tiny, reconfigure, monkeypatch):
    reconfigure(model_type="/home/tiny&labels=x")
    monkeypatch.chdir(tiny.parent)
    settings = Settings(issue_tracker="https://example.org/issues")
    with pytest.raises(GlasshoundError) as raised:
        recognise(locate("tiny", settings, None))
    for error in (raised.value, unknown_family("tiny/config.json", "mamba", settings)):
        address, fields = issue(error)
        assert address == "https://example.org/issues/new" and set(fields) == {"title", "body"}
        assert "tiny" not in str(fields)
