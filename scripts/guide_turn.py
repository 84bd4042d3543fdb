"""Records the turn that the guide walks through: python scripts/guide_turn.py"""

import os
import tempfile
from pathlib import Path

import msgspec

import glasshound
from glasshound.ui.guide.recording import RECORDING, RecordedTurn

MODEL, WORD = "smollm2", "zorblat"
PROMPT = "Read notes.txt and tell me the word in it."


def record(root: Path) -> bytes:
    """In `ask_all` mode, so that the guide has an approval to show. The scratch folder's path is taken out."""
    os.environ["GLASSHOUND_HOME"] = str(root / "home")
    (project := root / "project").mkdir()
    (project / "notes.txt").write_text(f"{WORD}\n")
    turn = glasshound.run(PROMPT, model=MODEL, agent="mini", folder=project, mode="ask_all", approve=lambda _: True)
    return msgspec.json.Encoder().encode_lines(turn).replace(bytes(project), b".")


def main() -> None:
    with tempfile.TemporaryDirectory() as root:
        lines = record(Path(root).resolve())
    if WORD not in (reply := RecordedTurn(lines).end.reply):
        raise SystemExit(f"The model did not find the word, so the old recording stays. It said: {reply}")
    RECORDING.write_bytes(lines)


if __name__ == "__main__":
    main()
