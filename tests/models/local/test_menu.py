"""The menu of checkpoints, and the one that is recommended."""

import re

import pytest

from glasshound.core.secrets import Secrets
from glasshound.core.settings import Settings
from glasshound.models.catalog import Catalog
from glasshound.models.local.menu import HUB_ID, MENU, drafter_of, largest_fitting, menu_item, recommended
from support import ROOT


def test_each_line_of_the_menu_is_sound_and_opens_by_its_name():
    for item in MENU:
        assert menu_item(f" {item.name.upper()} ") is menu_item(item.hub_id.lower()) is item
        assert all(map(HUB_ID.fullmatch, filter(None, (item.hub_id, item.draft_model, item.mtp))))
        assert item.revision is None or re.fullmatch("[0-9a-f]{40}", item.revision)
        assert item.draft_model is None or menu_item(item.draft_model).gigabytes < item.gigabytes
        assert Catalog().open(item.name, Settings(), Secrets()).source == item.hub_id
    assert drafter_of("gemma-4-e4b", "mtp") == "google/gemma-4-E4B-it-assistant"
    assert (menu_item("smollm2").size, menu_item("qwen3.5-4b").size) == ("3.4 GB", "~9.3 GB")


@pytest.mark.parametrize("page", ["model-menu.md", "model-menu.zh-TW.md"])
def test_the_manual_has_the_menu(page):
    text = (ROOT / "docs" / page).read_text()
    for item in MENU:
        assert f"| `{item.name}` | {item.hub_id} | {item.size} | `{(item.revision or 'main')[:7]}` |" in text


@pytest.mark.parametrize(
    ("memory", "gpu", "size"),
    [(2, None, "0.8b"), (8.5, None, "0.8b"), (17, None, "2b"), (34, None, "4b"), (512, 85, "4b"), (68, 8.5, "2b")],
)
def test_the_offer_fits_the_machine(memory, gpu, size):
    assert largest_fitting(*filter(None, (memory, gpu))).name == f"qwen3.5-{size}"


def test_the_offer_heeds_a_small_graphics_card(tmp_path, monkeypatch):
    (program := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 4096\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert recommended().name == "qwen3.5-0.8b"


def test_a_turn_with_no_model_names_the_offer(rig):
    refused = rig.cli("-p", "Hi")
    assert refused.returncode == 1 and f"-m {recommended().name}" in refused.stderr
