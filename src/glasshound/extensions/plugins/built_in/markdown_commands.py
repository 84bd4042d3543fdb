"""A Markdown file is a slash command: `review.md` is `/review`, and its text is the prompt."""

import re
import shlex
import sys
from pathlib import Path

from glasshound.callbacks import CustomCommandResult, register_callback
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import read_config_text, read_project_text
from glasshound.core.frontmatter import split_frontmatter
from glasshound.messaging import emit_warning
from glasshound.plugins import home_folder, language, project_folder

from ._shared import run_command, t

EXEC_SECONDS = 30
# The last one wins.
_PROJECT_FOLDERS = {
    ".glasshound/commands": ".md",
    ".claude/commands": ".md",
    ".github/prompts": ".prompt.md",
    ".agents/commands": ".md",
}


def _files() -> dict[str, Path]:
    in_project = {project_folder() / name: ending for name, ending in _PROJECT_FOLDERS.items()}
    folders = {home_folder() / "commands": ".md", **in_project}
    return {
        file.relative_to(folder).as_posix()[: -len(ending)].lower(): file
        for folder, ending in folders.items()
        for file in sorted(folder.rglob("*"))
        if file.name.lower().endswith(ending) and file.is_file()
    }


def _is_users(file: Path) -> bool:
    return file.is_relative_to(home_folder() / "commands")


def _read(file: Path) -> tuple[dict[str, object], str]:
    text = read_config_text(file) if _is_users(file) else read_project_text(file, project_folder())
    return split_frontmatter(text, file)


async def _command(command: str, name: str) -> CustomCommandResult | str | None:
    if not (file := _files().get(name.lower())):
        return None
    if not _is_users(file) and (home_folder() / "commands" / f"{name.lower()}.md").is_file():
        emit_warning(t("built_in.shadowed", name=name, path=file))
    fields, body = _read(file)
    argument = "".join(command.split(maxsplit=1)[1:]).strip()
    if fields.get("exec"):
        if not _is_users(file):
            raise GlasshoundError("built_in.exec_in_project", path=file)
        return await _exec(str(fields["exec"]), argument)
    if "$ARGUMENTS" in body:
        return CustomCommandResult(body.strip().replace("$ARGUMENTS", argument))
    return CustomCommandResult(body.strip() + (f"\n\nAdditional context: {argument}" if argument else ""))


async def _exec(line: str, argument: str) -> str:
    scripts = home_folder() / "scripts"
    line = re.sub(r"\{script:([^}]+)\}", lambda found: shlex.quote(str(scripts / found[1])), line)
    line = line.replace("{python}", shlex.quote(sys.executable))
    result = await run_command(f"{line.strip()} {shlex.join(argument.split())}", EXEC_SECONDS)
    ending = "" if result.status == 0 else t("tools.exited", status=result.status)
    return (result.stdout + result.stderr + ending).strip() or t("calls.no_output")


def _help() -> list[tuple[str, str]]:
    rows = []
    for name, file in _files().items():
        try:
            fields, body = _read(file)
            rows.append((name, str(fields.get("description") or body.strip().partition("\n")[0].lstrip("# "))[:100]))
        except GlasshoundError as error:
            emit_warning(error.worded(language()))
    return rows


register_callback("custom_command", _command)
register_callback("custom_command_help", _help)
