"""What becomes of each skill and command of a set-up, for `glasshound doctor` and the trust check."""

from collections.abc import Callable, Iterator
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Event, Notice
from glasshound.core.i18n import LocalizedMessage
from glasshound.core.other_agents import ItemKind, SetupItem
from glasshound.core.plugins.dispatch import Hooks
from glasshound.core.settings import Settings
from glasshound.core.trust import Trust
from glasshound.extensions.skills.commands import find_commands
from glasshound.extensions.skills.invocation import grant_for, model_of, unsupported_fields, widening
from glasshound.extensions.skills.library import Skills
from glasshound.extensions.skills.loader import BUILT_IN, Skill


def setup_items(
    folder: Path, settings: Settings, is_reserved: Callable[[str], bool] = lambda name: False
) -> list[SetupItem]:
    """`is_reserved` says whether a built-in command has a name."""
    items: list[SetupItem] = []

    def passed_over(event: Event) -> None:
        assert isinstance(event, Notice)
        file = Path(event.data.get("loser") or event.data["path"])
        if not file.is_relative_to(BUILT_IN):
            items.append(SetupItem("skill", file.parent.name, file, "unused", LocalizedMessage(event.code, event.data)))

    commands = dict[str, Skill]()
    for one in _commands(folder, settings):
        if isinstance(one, SetupItem):
            items.append(one)
        else:
            commands[one.name] = one
    skills = Skills(folder, settings, Hooks(), passed_over)
    own = [skill for skill in skills.found.values() if not Path(skill.origin).is_relative_to(BUILT_IN)]
    usable = [*(skill for skill in own if skill.name in skills.enabled), *commands.values()]
    for skill in own:
        if skill.name not in skills.enabled:
            reason = LocalizedMessage("skills.switched_off", {"name": skill.name})
            items.append(SetupItem("skill", skill.name, Path(skill.origin), "unused", reason))
    granted = Trust(folder).granted(filter(None, (grant_for(skill, folder) for skill in usable)))
    for skill in usable:
        kind: ItemKind = "command" if skill.is_command else "skill"
        item = SetupItem(kind, skill.name, Path(skill.origin))
        is_taken = skill.is_command or skill.for_user
        is_taken &= is_reserved(skill.name) or (not skill.is_command and skill.name in commands)
        own_items = [item._replace(reason=reason) for reason in _differences(skill, kind, is_taken)]
        if (grant := grant_for(skill, folder)) and grant not in granted:
            reason = LocalizedMessage("skills.asks_for", {"fields": widening(skill)})
            own_items.insert(0, item._replace(state="untrusted", reason=reason, grant=grant))
        items += own_items or [item]
    return items


def _commands(folder: Path, settings: Settings) -> Iterator[Skill | SetupItem]:
    """Yield each command, or why it is not used."""
    files = [] if "markdown_commands" in settings.disabled_plugins else find_commands(folder, settings.other_agents)
    winners = {file.name: file for file in files}
    for file in files:
        try:
            if (winner := winners[file.name]) is not file:
                raise GlasshoundError("skills.command_hidden", winner=str(winner.path))
            if (command := file.read()).field("exec") and not file.may_exec:
                raise GlasshoundError("built_in.exec_in_project", path=file.path)
            yield command
        except GlasshoundError as error:
            yield SetupItem("command", file.name, file.path, "unused", LocalizedMessage(error.code, error.data))


def _differences(skill: Skill, kind: ItemKind, is_taken: bool) -> Iterator[LocalizedMessage]:
    if is_taken:
        yield LocalizedMessage("skills.name_taken", {"name": skill.name, "other": f"{kind}:{skill.name}"})
    if fields := unsupported_fields(skill):
        yield LocalizedMessage("skills.unsupported", {"name": skill.name, "fields": ", ".join(fields)})
    if "${CLAUDE_PLUGIN_ROOT}" in skill.body:
        yield LocalizedMessage("skills.plugin_root", {})
    if skill.field("paths"):
        yield LocalizedMessage("skills.paths_are_a_hint", {})
    if (model := model_of(skill)) and not skill.in_project:
        yield LocalizedMessage("skills.model_if_known", {"model": model})
