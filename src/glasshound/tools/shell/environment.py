"""The environment that a shell command gets, and what the model is told of the variables that are kept out."""

import os
import re
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import home, real_path
from glasshound.tools.context import ToolContext
from glasshound.tools.files.ripgrep import ripgrep_path

MAX_NAMED = 10
_SET_BY_BASH = frozenset(("_", "PWD", "OLDPWD", "SHLVL", "SHELL", "HOSTNAME", "PATH"))
# Short names such as USER are also ordinary words, so they count only after a dollar sign.
_VARIABLE = re.compile(r"\$\{?(\w+)|\b([A-Za-z\d]*_\w+|[A-Z][A-Z\d]{5,})\b")


def passed_variables(ctx: ToolContext) -> dict[str, str]:
    """Return the variables that the user has chosen to give to every command."""
    known = {**os.environ, **ctx.claude_settings.variables} if ctx.settings.pass_env else {}
    return {name: known[name] for name in ctx.settings.pass_env if name in known}


def command_environment(ctx: ToolContext) -> dict[str, str]:
    environment = ctx.secrets.safe_environment(ctx.claude_settings.variables) | passed_variables(ctx)
    path = environment.get("PATH") or os.defpath
    if not shutil.which("rg", path=path) and (folder := _folder_with_ripgrep()):
        environment["PATH"] = f"{path}{os.pathsep}{folder}"
    return environment


def own_ripgrep() -> Path | None:
    with suppress(GlasshoundError):
        return real_path(Path(ripgrep_path()))
    return None


def _folder_with_ripgrep() -> Path | None:
    """Link to rg from a folder of its own, because the one that it is installed in has Glasshound's python and pip."""
    link = home() / "bin" / "rg"
    if program := own_ripgrep():
        with suppress(OSError):
            if real_path(link) != program:
                link.parent.mkdir(parents=True, exist_ok=True)
                (new := link.with_name(f"rg.{os.getpid()}")).symlink_to(program)
                new.replace(link)
            return link.parent
    return None


def withheld_note(ctx: ToolContext, given: Collection[str], line: str, failure: str) -> str:
    """Name the user's variables that a command did not get, if its line or the output of its failure mentions them."""
    if not (withheld := os.environ.keys() - given - _SET_BY_BASH):
        return ""
    mentioned = {expanded or bare for expanded, bare in _VARIABLE.findall(f"{line}\n{failure}")}
    assigned = re.findall(r"(?<![\w{'\"^])(\w+)=(?![\"']?\$\{?\1\b)", line)
    if not (names := sorted((withheld & mentioned).difference(assigned))[:MAX_NAMED]):
        return ""
    return ctx.translate("jobs.withheld", names=", ".join(names), setting=",".join([*ctx.settings.pass_env, *names]))
