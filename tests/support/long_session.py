"""A long coding session, run by the real program against the scripted model."""

import argparse
import inspect
from collections.abc import Iterator
from dataclasses import replace

from support.rig import Rig, lines
from support.scripted import Reply, call, edit, say, shell

SOURCE = inspect.getsource(argparse)
FILE_CHARACTERS = 3000
ROUND = 50  # steps; each round has one sub-agent, one failed command and five edits
FAILING = "seq -f 'tests/test_%g.py PASSED' 150; echo 'AssertionError: 總額' is off by {step}; exit 1"


def coding_session(rig: Rig, steps: int) -> str:
    """Most steps read 3 kB of real code. Gives the session's id."""
    # The server keeps each request whole, which would take gigabytes.
    script = [lambda _, reply=reply: rig.model.requests.clear() or reply for reply in _script(rig, steps)]
    process = rig.begin(*script, prompt="Fix the invoice's total.", flags=f"--yes --max-steps {steps}")
    _, errors = process.communicate()
    assert process.returncode == 0, errors[-400:]
    assert not rig.model.script
    return lines(rig.cli("sessions", "--json").stdout)[0]["session"]


def _script(rig: Rig, steps: int) -> Iterator[Reply]:
    for step in range(1, steps):
        if step % ROUND == 5:
            yield _explained(call("invoke_agent", agent_name="coder", prompt=f"Survey part {step}."), step)
            yield from (_read(rig, f"survey/part_{step}_{number}.py", step + number) for number in range(4))
            yield say(f"Part {step} rounds too early.")
        elif step % ROUND == 13:
            yield _explained(shell(FAILING.format(step=step)), step)
        elif step % 10 == 0:
            yield _explained(edit(f"src/module_{step - 1}.py", "VERSION = 1", "VERSION = 2"), step)
        else:
            yield _explained(_read(rig, f"src/module_{step}.py", step), step)
    yield say("The total is **right** now.")


def _read(rig: Rig, path: str, number: int) -> Reply:
    start = number * 997 % (len(SOURCE) - FILE_CHARACTERS)
    rig.write(path, f"# {path}\nVERSION = 1\n{SOURCE[start : start + FILE_CHARACTERS]}\n")
    return call("read_file", file_path=path)


def _explained(reply: Reply, step: int) -> Reply:
    thinking = ("The total may be rounded ", "before the tax is added, ", f"so clue {step} ", "needs a look.")
    said = ("I will check ", f"how `total_{step}` ", "is computed.")
    deltas = [*({"reasoning_content": text} for text in thinking), *({"content": text} for text in said)]
    return replace(reply, deltas=[*deltas, *reply.deltas])
