"""Commands as Codex's models write them: a list of words, or a patch sent through the shell."""

import posixpath
import re
import shlex
from contextlib import suppress

from glasshound.core.errors import GlasshoundError
from glasshound.tools.files.patch_format import patch_paths

_BASH = ("bash", "/bin/bash", "/usr/bin/bash", "sh", "/bin/sh")
# The patch must be the whole script. Anything before or after it is a command, and is approved as one.
_PATCH_COMMAND = re.compile(
    r"""\s*(?:cd[ ]+(?P<folder>[\w./][\w./-]*|'[^'\n~-][^'\n]*'|"[^"\n$`\\~-][^"\n$`\\]*")[ ]*&&\s*)?
    apply_?patch(?:
        [ ]*<<[ ]*(?P<quote>['"]?)(?P<end>\w+)(?P=quote)[ ]*\n  (?P<patch>(?>(?:(?!(?P=end)$).*\n)*))  (?P=end)
      | [ ]+(?P<quoted>(?>(?:'[^']*+'|"'")+))
    )\s*""",
    re.VERBOSE | re.MULTILINE,
)
_PATH_LINE = re.compile(r"(?im)^(\*\*\* *(?:(?:add|update|delete) file|move to) *:[ \t]*)(\S.*)")


def script_of(command: object) -> str | None:
    """Return a command as one line of shell, or None if it is neither text nor a list of words."""
    match command:
        case str():
            return command
        case [shell, "-c" | "-lc", str(script)] if shell in _BASH:
            return script
        case [str(script)]:
            return script
        case [_, *_] if all(isinstance(word, str) for word in command):
            return shlex.join(map(str, command))
    return None


def patch_in(script: str, cwd: str) -> str | None:
    """Return the patch of a script that only runs `apply_patch`, with its paths made to start at the project.

    If a path cannot be moved there, there is no patch, rather than one that changes the wrong file.
    """
    if not (found := _PATCH_COMMAND.fullmatch(script)):
        return None
    patch = shlex.split(found["quoted"])[0] if found["quoted"] else found["patch"]
    folder = posixpath.join(cwd, *shlex.split(found["folder"] or ""))
    if folder in ("", "."):
        return patch
    moved = _PATH_LINE.sub(lambda line: line[1] + posixpath.join(folder, line[2]), patch)
    try:
        wanted = {posixpath.join(folder, path) for path in patch_paths(patch)}
    except GlasshoundError:
        return patch  # the tool will say what is wrong with it
    with suppress(GlasshoundError):
        if set(patch_paths(moved)) == wanted:
            return moved
    return None
