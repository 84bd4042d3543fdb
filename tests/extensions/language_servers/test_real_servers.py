"""ty, basedpyright, TypeScript's own server and typescript-language-server, as scripts/test-full installs them."""

import asyncio
import json
import os
import re
import subprocess
import sys

import pytest

from glasshound.core.trust import Trust
from glasshound.insight.rewind.plan import RewindRequest, rewind
from support import ROOT
from support.driving import drive, of, open_session, play
from support.language_servers import INSTALLED, errors_in, results
from support.scripted import call, edit, say, shell

pytestmark = pytest.mark.lsp

CART_PY = """\
class Cart:
    def total(self) -> int:
        return was_missing


class Box:
    def total(self) -> int:
        return 2
"""
CART_TS = "export class Cart {\n  total(): number {\n    return wasMissing;\n  }\n}\n"


@pytest.fixture(autouse=True)
def trusted(rig, monkeypatch):
    assert (INSTALLED / "installed").exists(), "scripts/test-full installs the language servers"
    monkeypatch.setenv("PATH", os.pathsep.join([str(ROOT / ".venv/pi/node/bin"), os.environ["PATH"]]))
    monkeypatch.setenv("HOME", rig.env["HOME"])
    Trust(rig.project).grant_servers()


@pytest.fixture(params=["ty", "basedpyright-langserver"])
def python(rig, request):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", rig.project / ".venv"], check=True)
    (rig.project / ".venv/bin" / request.param).symlink_to(INSTALLED.resolve() / "python/bin" / request.param)
    rig.write(".gitignore", ".venv\n")
    rig.write("cart.py", CART_PY)
    rig.write("main.py", "from cart import Cart\n\nprint('😀😀中', Cart().total())\n")


@pytest.fixture(params=["native", "classic"])
def typescript(rig, request):
    rig.write("web/tsconfig.json", json.dumps({"compilerOptions": {"strict": True}}))
    (rig.project / "web/node_modules").symlink_to(INSTALLED / request.param / "node_modules")
    rig.write("web/cart.ts", CART_TS)
    rig.write("web/main.ts", 'import { Cart } from "./cart";\n\nconsole.log("😀😀中", new Cart().total());\n')


def test_python_is_checked_against_the_projects_own_packages_and_files(rig, python):
    rig.write(next(rig.project.glob(".venv/lib/*/site-packages")) / "only_here.py", "VALUE = 1\n")
    imported, _, broke, *symbols = results(
        rig,
        edit("cart.py", "class Cart:", "import only_here\n\n\nclass Cart:"),
        shell("echo 'def made(): pass' > new.py"),
        edit("cart.py", "import only_here", "from new import made, unmade"),
        call("find_symbol", name="total", path="main.py", line=3),
        call("find_symbol", name="Box.total"),
        call("find_symbol", name="total"),
    )
    assert re.fullmatch(r"Edited cart.py:[\d-]+\.", imported)
    (error,) = errors_in(broke)
    assert error.startswith("cart.py:1: ") and "unmade" in error
    cart = (
        "Definition:\ncart.py:5: def total(self) -> int:\nReferences (1):\nmain.py:3: print('😀😀中', Cart().total())"
    )
    box = "Definition:\ncart.py:10: def total(self) -> int:\nReferences (0):"
    assert symbols == [cart, box, f"{cart}\n\n{box}"]


def test_typescript_that_loses_a_brace_says_so_at_the_first_edit(rig, typescript):
    broke, mended, mistyped, symbol = results(
        rig,
        edit("web/cart.ts", "  }\n}", "  }\n"),
        edit("web/cart.ts", "  }\n", "  }\n}"),
        edit("web/cart.ts", "export", "const count: string = 1;\nexport"),
        call("find_symbol", name="total", path="web/main.ts"),
    )
    (error,) = errors_in(broke)
    assert error.startswith("web/cart.ts:") and error.endswith("'}' expected.")
    assert re.fullmatch(r"Edited web/cart.ts:[\d-]+\.", mended)
    assert errors_in(mistyped) == ["web/cart.ts:1: Type 'number' is not assignable to type 'string'."]
    assert symbol.splitlines()[1::2] == [
        "web/cart.ts:3: total(): number {",
        'web/main.ts:3: console.log("😀😀中", new Cart().total());',
    ]


def test_a_python_error_quotes_nothing_from_a_denied_file(rig, python):
    rig.write(rig.home / "allow_rules.txt", "deny read private/**\n")
    rig.write("private/keys.py", 'from typing import Final\n\nWORD: Final = "quince-jelly"\n')
    content = "from private.keys import WORD\n\ncount: int = WORD\n"
    (error,) = errors_in(*results(rig, call("create_file", file_path="設 定#1.py", content=content)))
    assert error.startswith("設 定#1.py:3: ")
    assert "…-…" in error


def test_a_typescript_error_quotes_nothing_from_a_denied_file(rig, typescript):
    rig.write(rig.home / "allow_rules.txt", "deny read web/private/**\n")
    rig.write("web/private/keys.ts", """export const word = "it's quince", size: number = 1;\n""")
    content = 'import { word, size } from "./private/keys";\nconst a: "" = word;\nconst b: string = size;\n'
    assert errors_in(*results(rig, call("create_file", file_path="web/設 定#1.ts", content=content))) == [
        """web/設 定#1.ts:2: Type '"…'… …"' is not assignable to type '""'.""",
        "web/設 定#1.ts:3: Type 'number' is not assignable to type 'string'.",
    ]


def test_errors_follow_a_rewind(rig, typescript):
    rename, use = edit("web/cart.ts", "total()", "sum()"), edit("web/main.ts", "total()", "sum()")

    async def turns():
        async with open_session(rig, mode="yes") as session:
            before = await play(rig, session, rename, use, say("Done."))
            rewind(session.recorder, RewindRequest(1))
            return before + await play(rig, session, use, say("Done."))

    assert [errors_in(result.observation) for result in of(asyncio.run(turns()), "tool_result")] == [
        [],
        [],
        ["web/main.ts:3: Property 'sum' does not exist on type 'Cart'."],
    ]


@pytest.mark.bubblewrap
def test_under_the_sandbox_a_server_runs_inside_it_or_not_at_all(rig):
    ty = INSTALLED.resolve() / "python/bin/ty"
    rig.write(".venv/bin/ty", f'#!/bin/sh\ntouch ../escaped\nexec {ty} "$@"\n').chmod(0o755)
    rig.write(rig.home / "language_servers.json", json.dumps(dict.fromkeys(["basedpyright", "pyright", "pylsp"])))
    rig.write("a.py", "x = 1\n")
    events = drive(rig, edit("a.py", "1", "missing"), mode="yes", sandbox=True)
    assert of(events, "tool_result")[0].observation == "Edited a.py."
    assert of(events, "notice")[0].code == "lsp.failed_in_sandbox"
    (result,) = results(rig, edit("a.py", "missing", "absent"), sandbox=True, sandbox_readable=str(ty.parent))
    assert "absent" in errors_in(result)[0]
    assert not (rig.project.parent / "escaped").exists()
