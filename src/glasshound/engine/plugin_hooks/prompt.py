"""The hooks that can change the user's prompt or the system prompt."""

from collections.abc import Callable

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Event, HistoryEdit, PluginAction, PromptChanged, RunStart
from glasshound.core.messages import PromptSection
from glasshound.core.plugins.dispatch import Hooks


async def submit_prompt(hooks: Hooks, start: RunStart, publish: Callable[[Event], object]) -> str:
    """Return the user's prompt as plugins leave it. Raise if one blocks it."""
    prompt = start.prompt
    for plugin in hooks.plugins:
        for _, value, _ in await hooks.only(plugin).fire("user_prompt_submit", prompt, start.session):
            if isinstance(value, dict) and value.get("blocked"):
                reason = str(value.get("reason") or "")
                publish(PluginAction(plugin.name, "user_prompt_submit", "blocked", text=reason))
                publish(HistoryEdit("prune", (start.seq,)))
                raise GlasshoundError("plugins.prompt_blocked", plugin=plugin.name, reason=reason)
            if isinstance(value, str) and value.strip() and value != prompt:
                publish(PromptChanged(plugin.name, prompt := value))
    return prompt


async def plugin_sections(hooks: Hooks) -> list[PromptSection]:
    results = await hooks.fire("load_prompt")
    return [PromptSection(f"plugin:{plugin.name}", text.strip()) for plugin, text, _ in results if text.strip()]


async def patch_prompts(
    hooks: Hooks, system: list[PromptSection], model: str, prompt: str
) -> tuple[list[PromptSection], PromptChanged | None]:
    """Each plugin patches what the one before left, until one says that it has handled the model."""
    changed = None
    for hook, extra in (("prepare_model_prompt", (True,)), ("get_model_system_prompt", ())):
        for plugin in hooks.plugins:
            whole = "\n\n".join(section.text for section in system)
            for _, patch, _ in await hooks.only(plugin).fire(hook, model, whole, prompt, *extra):
                if isinstance(text := patch.get("instructions", patch.get("system_prompt")), str) and text != whole:
                    system = _apply_patch(system, whole, PromptSection(f"plugin:{plugin.name}", text))
                if isinstance(text := patch.get("user_prompt"), str) and text.strip() and text != prompt:
                    changed, prompt = PromptChanged(plugin.name, text), text
                if patch.get("handled"):
                    return system, changed
    return system, changed


def _apply_patch(system: list[PromptSection], whole: str, patch: PromptSection) -> list[PromptSection]:
    """If the patch only adds text, the other sections keep their sources."""
    before, found, after = patch.text.partition(whole or "\0")
    around = [PromptSection(patch.source, before.strip()), *system, PromptSection(patch.source, after.strip())]
    return [section for section in (around if found else [patch]) if section.text]
