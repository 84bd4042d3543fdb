"""Progress bars, as the programs that draw them write them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glasshound.core.secrets import MASK
from glasshound.tools import redraws
from glasshound.tools.output import CommandOutput

CASES = {
    "tqdm": ("\r  0%|   | 0/2\r 50%|█  | 1/2\r100%|███| 2/2\ndone\n", "100%|███| 2/2\ndone"),
    "nested tqdm": (
        "\rout 0/2\n\rin 0/9\x1b[A\n\rin 9/9\x1b[A\n\r      \x1b[A\rout 2/2\n",
        "out 2/2",
    ),
    "pip": (
        "Collecting a\n\x1b[?25l   ━╺━ 0.1/9 MB\r\x1b[2K   ━━━ 9/9 MB\n\x1b[?25hBuilding ... -\b \b\\\b \bdone\n",
        "Collecting a\n   ━━━ 9/9 MB\nBuilding ... done",
    ),
    "npm": ("\x1b[1G\x1b[0K⠙\x1b[1G\x1b[0K⠹\x1b[1G\x1b[0Kadded 3 packages\n⠸\x1b[1G\x1b[0K", "added 3 packages\n⠸"),
    "cargo": (
        "Building [=>  ] 1/3: a\r\x1b[KCompiling b\nBuilding [==> ] 2/3: b\r\x1b[Kwarning: unused\nFinished\n",
        "Compiling b\nwarning: unused\nFinished",
    ),
    "docker": (
        "a1: Waiting\nb2: Waiting\n\x1b[2A\x1b[2K\ra1: Downloading 5MB/9MB\r\x1b[2B"
        "\x1b[2A\x1b[2K\ra1: Pull complete\r\x1b[2B\x1b[1A\x1b[2K\rb2: Pull complete\r\x1b[1BDigest: x\n",
        "a1: Pull complete\nb2: Pull complete\nDigest: x",
    ),
    "git": ("Receiving:  1% (1/99)\rReceiving: 100% (99/99), done.\n", "Receiving: 100% (99/99), done."),
    "curl": (
        "\r  0  0 --:--:-- --:--:--     0\r 34 2929k  0:00:02  0:00:01  990k\r100 2.9M 1M  0:00:02  0:00:02 1M\n",
        "100 2.9M 1M  0:00:02  0:00:02 1M",
    ),
    "a counter": ("1\r2\r3\n", "3"),
    "thousands": ("1,000 rows\r2,000 rows\n", "2,000 rows"),
    "backspaces": ("Wait  1%\b\b\b50%\b\b\b99%\b\b\b", "Wait 99%"),
    "changing names": ("Checking a.py\rChecking other.py\n", "Checking other.py"),
    "CRLF": ("1%\r\n2%\r\r\n\r\nend\r\n", "1%\n2%\n\nend"),
    "lines that end in CR": ("alpha\rbeta\rgamma\r", "alpha\nbeta\ngamma"),
    "a table whose lines end in CR": ("1,2\r3,4\ra,1/2\ra,5%\r", "1,2\n3,4\na,1/2\na,5%"),
    "an error under the bar": ("\rget 1/3 error: no disk\rget 2/3\rget 3/3\n", "get 1/3 error: no disk\nget 3/3"),
    "a line under a cursor that goes up": (
        "step 1/3\ndisk is full\n\x1b[1A\x1b[2Kstep 2/3\n\x1b[1A\x1b[2Kstep 3/3\n",
        "step 1/3\ndisk is full\nstep 3/3",
    ),
    "coloured matches": ("a \x1b[01;31m\x1b[Kmatch\x1b[m\x1b[K here\n", "a match here"),
}


def shown(bench, *chunks):
    output = CommandOutput(bench.ctx)
    for chunk in chunks:
        output.receive(chunk)
    return output.read(final=True)


@pytest.mark.parametrize(("written", "left"), CASES.values(), ids=CASES)
def test_only_frames_are_dropped_wherever_chunks_end(bench, written, left):
    assert shown(bench, written.encode()) == left
    assert shown(bench, *(bytes([byte]) for byte in written.encode())) == left


def test_a_bar_does_not_bury_a_warning(bench):
    frames = [f"\rfetch {n:4}/3000 [===  ]" + ("\nchecksum differs\n" if n == 1500 else "") for n in range(3001)]
    left = "fetch 1500/3000 [===  ]\nchecksum differs\nfetch 3000/3000 [===  ]"
    assert shown(bench, "".join(frames).encode()) == left


def test_redrawing_neither_uncovers_a_key_nor_assembles_one(bench):
    overstruck = "".join(f"_\b{character}" for character in bench.key)
    assert shown(bench, f"{bench.key}\b\bx\n{overstruck}\n".encode()) == f"{MASK[:-2]}x\n{MASK}"


def test_a_key_is_not_given_out_in_two_reads(bench):
    output = CommandOutput(bench.ctx)
    output.receive(f"a {bench.key[:9]}".encode())
    assert (output.latest(99), output.read(final=False)) == ("a", "a ")
    output.receive(bench.key[9:].encode())
    assert output.read(final=True) == MASK


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(["a", "\n", " ", "x" * 4001, "b\n" * 300]), max_size=12))
def test_text_without_movements_is_unchanged(pieces):
    screen = redraws.Redraws()
    assert "".join(map(screen.feed, pieces)) + screen.unsettled() == "".join(pieces)


@pytest.mark.parametrize("piece", ["x", "xy\b", "alpha\rbeta\r", "a\n", "a\nb\n\x0b\x0bc\r"])
def test_what_can_still_be_redrawn_stays_small(piece):
    screen = redraws.Redraws()
    screen.feed(piece * 10_000)
    assert len(screen.unsettled()) <= redraws.MAX_ROW_CHARACTERS


def test_a_live_view_redraws_its_last_row():
    assert redraws.shown_rows(redraws.last_frames("one\n1%\r2%\r") + "3%\r") == ["one", "3%"]
