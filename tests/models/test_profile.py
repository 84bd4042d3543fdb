import pytest

from glasshound.core.settings import Settings
from glasshound.models.profile import Profile, profile_for


@pytest.mark.parametrize(
    "name",
    ["gpt-6.2-sol", "GPT-4.1", "openai/gpt-5.5", "gpt-oss:20b", "o3", "openai/o4-mini", "codex-mini", "my-gpt-5"],
)
def test_openais_models_write_patches(name):
    assert profile_for(name, 200_000) == Profile(lean=False, patches=True)


@pytest.mark.parametrize(
    "name", ["claude-opus-5-5", "gemini-3.8-flash", "qwen3:8b", "gpt2", "gpt-neo", "olmo2", "marco-o1"]
)
def test_other_models_write_replacements(name):
    assert not profile_for(name, 200_000).patches


def test_a_small_window_is_lean_unless_the_settings_say_otherwise():
    assert not profile_for("m", 32_768).lean
    assert profile_for("m", 16_384).overridden_by(Settings()) == Profile(lean=True, patches=False)
    assert profile_for("m", 4096).overridden_by(Settings(toolset="full", edit_format="patch")) == Profile(False, True)
    assert profile_for("o3", 10**6).overridden_by(Settings(toolset="lean", edit_format="replace")) == Profile(
        True, False
    )
