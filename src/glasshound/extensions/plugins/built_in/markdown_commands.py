"""A Markdown file is a slash command: `review.md` is `/review`, and its text is the prompt."""

import re
import shlex
import sys
from typing import TYPE_CHECKING

from glasshound.callbacks import CustomCommandResult, register_callback
from glasshound.core.errors import GlasshoundError
from glasshound.messaging import emit_warning
from glasshound.plugins import get_setting, home_folder, language, project_folder, session_id

from ._shared import run_command, t

if TYPE_CHECKING:
    from glasshound.extensions.skills.commands import CommandFile

EXEC_SECONDS = 30


def _files() -> "list[CommandFile]":
    from glasshound.extensions.skills.commands import find_commands  # most headless turns name no command

    return find_commands(project_folder(), get_setting("other_agents"))


async def _command(command: str, name: str) -> CustomCommandResult | str | None:
    if not (files := [file for file in _files() if file.name == name.lower()]):
        return None
    from glasshound.extensions.skills.invocation import Invocation, InvokedCommand

    file = files[-1]
    if file.project and not files[0].project:
        emit_warning(t("built_in.shadowed", name=name, path=file.path))
    found, argument = file.read(), "".join(command.split(maxsplit=1)[1:]).strip()
    if line := found.field("exec"):
        if not file.may_exec:
            raise GlasshoundError("built_in.exec_in_project", path=file.path)
        return await _exec(str(line), argument)
    invocation = Invocation.of(found, argument, project_folder(), session_id(), language())
    return InvokedCommand(invocation.text(), invocation)


async def _exec(line: str, argument: str) -> str:
    scripts = home_folder() / "scripts"
    line = re.sub(r"\{script:([^}]+)\}", lambda found: shlex.quote(str(scripts / found[1])), line)
    line = line.replace("{python}", shlex.quote(sys.executable))
    result = await run_command(f"{line.strip()} {shlex.join(argument.split())}", EXEC_SECONDS)
    ending = "" if result.status == 0 else t("tools.exited", status=result.status)
    return (result.stdout + result.stderr + ending).strip() or t("calls.no_output")


def _help() -> list[tuple[str, str, str]]:
    rows = []
    for name, file in {file.name: file for file in _files()}.items():
        try:
            command = file.read()
            rows.append((name, command.description[:100], command.hint))
        except GlasshoundError as error:
            emit_warning(error.worded(language()))
    return rows


register_callback("custom_command", _command)
register_callback("custom_command_help", _help)
