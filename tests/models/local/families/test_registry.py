"""What holds for every family."""

import subprocess
import sys

import pytest

from glasshound.models.local.families.registry import FAMILIES
from glasshound.models.local.notes import FAMILIES_FOLDER

EACH = pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.model_type)


def test_the_registry_imports_nothing_of_the_local_extra():
    script = "import sys, glasshound.models.local.families.registry; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "transformers", "tokenizers", "numpy", "huggingface_hub", "llguidance", "av"} & set(loaded)


@EACH
def test_its_folder_is_named_by_its_key_and_holds_its_notes(family):
    assert (FAMILIES_FOLDER / family.key / "notes.toml").is_file()


@EACH
def test_it_has_a_processor_if_it_takes_media(family):
    assert family.processor or not family.modalities


@pytest.mark.parametrize("family", [family for family in FAMILIES if family.variant], ids=lambda f: f.model_type)
def test_a_variant_keeps_its_model_type_modalities_and_drafter(family):
    variant = family.variant(family, "")
    assert variant.model_type == family.model_type
    assert variant.modalities == family.modalities
    assert variant.mtp_model_type == family.mtp_model_type
