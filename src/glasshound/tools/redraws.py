"""Reduce a progress bar to its last frame.

This is a small terminal that differs from a real one in two ways. Writing over a row replaces all of it. And a row is
lost only if it looks like a frame, so a warning that a bar draws over, or a file whose lines end in CR, is kept.
"""

import re
from collections import deque
from dataclasses import dataclass, field

MAX_ROWS = 200  # that the cursor can go back to
MAX_ROW_CHARACTERS = 4000

# Cursor movements, as single control characters, so that the text around them can be masked as text.
RETURN, BACK, UP, DOWN, ERASE_ROW, ERASE_BELOW = MOVES = "\r\b\x0b\x0c\x0e\x0f"
_MOVE = re.compile(f"([\n{MOVES}])")
_ANY_MOVE = re.compile(f"[{MOVES}]")
_CURSOR = re.compile(r"\x1b\[(\d{0,4})([ABDEFGJK])")
_PROGRESS = re.compile(
    r"\d ?%|\d\w{0,3} ?(?:/| of ) ?\d|[=#*-]{3}|=>|\.\.\.|[…\u2500-\u25ff\u2800-\u28ff]|(?:^|\s)[-\\|/](?:\s|$)|\w/s\b"
    r"|(?:[\d-]:[\d-]{2}:[\d-]{2} +-?){2}"  # the times of curl's meter
)
_ALARM = re.compile(r"(?i)\b(?:\w*error|warn(?:ing)?|fail(?:ed|ure)?|fatal|panic|traceback)\b")
_SEPARATOR = re.compile(r"\t|[,;](?! |\d{3}(?!\d))")  # of a table's fields, and not of thousands
_WORD = re.compile(r"[^\W\d_]+")


def moves_in(escape: str) -> str:
    """Return the movements that an escape sequence stands for, if any."""
    if not (found := _CURSOR.fullmatch(escape)):
        return ""
    number, kind = int(found[1] or 0), found[2]
    if kind in "AFBE":
        return (UP if kind in "AF" else DOWN) * min(number or 1, MAX_ROWS)
    if kind == "D":
        return BACK * (number or 1) if number < 80 else RETURN
    if kind == "G":
        return RETURN if number <= 1 else ""
    if kind == "J":
        return "" if number else ERASE_BELOW
    # Erasing to the end of the row adds nothing to RETURN, and `grep --color` does it in the middle of words.
    return ERASE_ROW if number else ""


def as_live(text: str) -> str:
    """Return text for a view that can only redraw its last row, which it does with `last_frames`."""
    return _ANY_MOVE.sub(lambda move: RETURN if move[0] in (RETURN, ERASE_ROW) else "", text)


def last_frames(live: str) -> str:
    """Drop what carriage returns have drawn over. A row's last one stays, as it may apply to earlier or later text."""
    return re.sub(r"(?m)^.*\r(?=[^\r\n])", RETURN, live) if RETURN in live else live


def shown_rows(live: str) -> list[str]:
    return last_frames(live).replace(RETURN, "").splitlines()


@dataclass
class _Row:
    text: str = ""
    under: str = ""  # what `text` is drawn over. It is judged once `text` is complete.
    kept: list[str] = field(default_factory=list)  # real lines that were drawn over
    is_long: bool = False  # its start is already settled, so it is no frame


class Redraws:
    """Takes text with movements, and gives back the text that can no longer change."""

    def __init__(self) -> None:
        self._rows = deque([_Row()])
        self._at = 0
        self._replacing = False  # whether the next text starts the row again
        self._backspaces = 0
        self._kept: set[str] = set()  # a display of several rows draws over the same real lines many times
        self._settled: list[str] = []

    def feed(self, text: str) -> str:
        if self._at == len(self._rows) - 1 and text.count("\n") > MAX_ROWS and not _ANY_MOVE.search(text):
            first, _, rest = text.partition("\n")
            bulk, *last = rest.rsplit("\n", MAX_ROWS)
            self._play(f"{first}\n")
            self._settle(self._at)
            self._settled.append(f"{bulk}\n")
            text = "\n".join(last)
        self._play(text)
        settled, self._settled = "".join(self._settled), []
        return settled

    def unsettled(self) -> str:
        """Return the rows as they stand."""
        return "\n".join(line for row in self._rows for line in self._lines(row))

    def _play(self, text: str) -> None:
        for piece in filter(None, _MOVE.split(text)):
            if piece == BACK:
                self._backspaces += 1
            elif piece == "\n" or piece in MOVES:
                self._move(piece)
            else:
                self._write(piece)

    def _move(self, move: str) -> None:
        rows, self._replacing, self._backspaces = self._rows, True, 0
        if move == "\n":
            self._at += 1
            if self._at == len(rows):
                rows.append(_Row())
                self._settle(len(rows) - MAX_ROWS)
        elif move in (UP, DOWN):
            self._at = max(self._at - 1, 0) if move == UP else min(self._at + 1, len(rows) - 1)
        elif move == ERASE_ROW:
            self._clear(rows[self._at])
        elif move == ERASE_BELOW:
            for index in range(self._at + 1, len(rows)):
                self._clear(rows[index])

    def _write(self, text: str) -> None:
        row = self._rows[self._at]
        if self._replacing:
            self._clear(row)
        elif self._backspaces:
            row.text = row.text[: -self._backspaces]
        row.text += text
        self._replacing, self._backspaces = False, 0
        if len(row.text) > MAX_ROW_CHARACTERS:  # or adding to it would take longer and longer
            self._settle(self._at)
            *above, last = self._lines(row)
            self._settled.append("\n".join([*above, last[:-1]]))
            self._rows[0] = _Row(last[-1], is_long=True)

    def _clear(self, row: _Row) -> None:
        if row.is_long:
            row.kept.append(row.text)
        elif row.text.strip():
            if self._is_worth_keeping(row):
                row.kept.append(row.under)
                if len(self._rows) > 1:
                    self._kept.add(row.under)
            row.under = row.text
        row.text, row.is_long = "", False
        if len(row.kept) > MAX_ROWS:
            self._settle(self._rows.index(row))
            self._settled += (f"{line}\n" for line in row.kept)
            row.kept.clear()

    def _is_worth_keeping(self, row: _Row) -> bool:
        return bool(row.under) and row.under not in self._kept and not _is_frame(row.under, row.text)

    def _lines(self, row: _Row) -> list[str]:
        lines = [*row.kept, *([row.under] if self._is_worth_keeping(row) else [])]
        return lines if row.under and not row.text.strip() else [*lines, row.text]  # an erased row leaves no gap

    def _settle(self, count: int) -> None:
        """Let go of the first rows."""
        for _ in range(count):
            self._settled += (f"{line}\n" for line in self._lines(self._rows[0]))
            self._rows.popleft()
            self._at = max(self._at - 1, 0)
        if len(self._kept) > 10 * MAX_ROWS:
            self._kept.clear()


def _is_frame(old: str, new: str) -> bool:
    """Whether `new` makes `old` worthless."""
    is_table = 0 < len(_SEPARATOR.findall(old)) == len(_SEPARATOR.findall(new))
    if is_table and not (" " in old and _PROGRESS.search(old)):
        return False
    old_words, new_words = _WORD.findall(old), _WORD.findall(new)
    if old_words == new_words:
        return True
    if _ALARM.search(old):
        return bool(_PROGRESS.search(old) and _ALARM.search(new) and old_words[0] == new_words[0])
    return bool(_PROGRESS.search(old)) or old_words[:1] == new_words[:1] != []
