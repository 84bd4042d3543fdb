"""The time that an edit takes with each language server that scripts/test-full installs, and with none.

The Python project is a copy of Glasshound's source, and the TypeScript one a chain of 300 small modules.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

from support import ROOT
from support.language_servers import HEADING, INSTALLED
from support.rig import Rig, lines
from support.scripted import edit, say, shell

ROUNDS = 5
SERVERS = {
    "none": None,
    "ty": "python/bin/ty",
    "basedpyright": "python/bin/basedpyright-langserver",
    "typescript": "native/node_modules",
    "typescript-language-server": "classic/node_modules",
}


def set_up(rig: Rig, server: str | None) -> str:
    """Make the project, and return the file to edit, which holds `MARK = 0`."""
    rig.env["PATH"] = os.pathsep.join([str(ROOT / ".venv/pi/node/bin"), rig.env["PATH"]])
    if server:
        rig.cli("trust")
    if server and server.endswith("node_modules"):
        (rig.project / "node_modules").symlink_to(INSTALLED / server)
        rig.write("tsconfig.json", "{}")
        rig.write("m0.ts", "export const v0 = 0;\n")
        for n in range(1, 300):
            rig.write(f"m{n}.ts", f'import {{ v{n - 1} }} from "./m{n - 1}";\nexport const v{n}: number = v{n - 1};\n')
        rig.write("main.ts", 'import { v299 } from "./m299";\nconst MARK = 0;\nconsole.log(v299, MARK);\n')
        return "main.ts"
    shutil.copytree(ROOT / "src/glasshound", rig.project / "glasshound", ignore=shutil.ignore_patterns("__pycache__"))
    rig.env["VIRTUAL_ENV"] = sys.prefix
    if server:
        rig.write(".venv/bin/.keep", "").with_name(Path(server).name).symlink_to(INSTALLED.resolve() / server)
    file = rig.project / "glasshound/engine/turn.py"
    file.write_text(file.read_text() + "MARK = 0\n")
    return "glasshound/engine/turn.py"


def measure(server: str | None) -> list[str]:
    """Return the time of the first edit, and the medians of later ones that leave no new error and one."""
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(Path(folder))
        file = set_up(rig, server)
        breaking, mending = edit(file, "MARK = 1", "MARK = missing"), edit(file, "MARK = missing", "MARK = 1")
        script = [edit(file, "MARK = 0", "MARK = 1"), shell("sleep 20"), *[breaking, mending] * ROUNDS, say("Done.")]
        events = lines(rig.begin(*script, flags="--yes --json").communicate()[0])
        rig.close()
    starts, results = ([event for event in events if event["type"] == kind] for kind in ("tool_start", "tool_result"))
    first, _, *later = (result["time"] - start["time"] for start, result in zip(starts, results, strict=True))
    times = [f"{seconds:.2f} s" for seconds in (first, median(later[1::2]), median(later[::2]))]
    # An edit does not wait for a server that is behind, so its time would say nothing.
    return times if not server or HEADING in results[-2]["observation"] else [times[0], "late", "late"]


if __name__ == "__main__":
    print("| Server | First edit | A later edit | One with a new error |\n|---|---|---|---|")
    for name, server in SERVERS.items():
        print(f"| {' | '.join([name, *measure(server)])} |", flush=True)
