"""Text files and images that are attached to a prompt."""

import asyncio
import base64
import io
import json
import random
import re

import pytest
from PIL import Image

from glasshound.core.errors import GlasshoundError
from support.documents import pdf
from support.driving import drive, of, open_session, play
from support.scripted import Reply, call, say


def test_a_text_file_goes_with_the_prompt(rig):
    rig.write("notes.txt", "\ufeffquince\r\n")
    rig.turn(flags="--attach notes.txt")
    assert rig.sent("user") == ['Do the task.\n\n<file path="notes.txt">\nquince\n\n</file>']


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [("a.bin", b"\0\1", "neither"), ("a.png", b"junk", "as an image")],
    ids=["binary", "damaged"],
)
def test_a_bad_attachment_is_refused_before_the_turn(rig, name, content, cause):
    with pytest.raises(GlasshoundError, match=cause):
        drive(rig, attach=[rig.write(name, content)])
    assert not rig.model.requests and rig.cli("sessions").stdout == ""


@pytest.mark.parametrize("name", ["old.xls", "a.png", "Shot 9.41\u202fAM.png", "a.wav"])
def test_an_error_names_a_file_from_elsewhere_without_its_folder(rig, name):
    with pytest.raises(GlasshoundError) as caught:
        drive(rig, attach=[rig.write(f"../uploads/{name}", b"\0\1")])
    assert name in str(caught.value) and "uploads" not in str(caught.value)
    with pytest.raises(GlasshoundError, match="mistyped/a"):
        drive(rig, attach=[rig.project.parent / "mistyped" / "a.txt"])


def picture(rig, name, side):
    Image.frombytes("RGB", (side, side), random.Random(1).randbytes(3 * side * side)).save(rig.project / name)


def pictures_sent(body):
    parts = [part for m in body["messages"] if isinstance(m["content"], list) for part in m["content"]]
    return [base64.b64decode(p["image_url"]["url"].partition(",")[2]) for p in parts if p["type"] == "image_url"]


def test_a_garbled_file_is_named_each_time_that_it_is_attached(rig):
    (file := rig.project / "old.txt").write_bytes("一二三四五六".encode() + b"\xe9")

    async def turns():
        async with open_session(rig) as session:
            return [await play(rig, session, say("Read."), attach=[file]) for _ in range(2)]

    for events in asyncio.run(turns()):
        assert events[0].type == "run_start" and [notice.code for notice in of(events, "notice")] == ["attach.not_utf8"]


def test_a_large_image_is_shrunk_and_the_user_is_told(rig):
    rig.set_window(10_000_000)
    picture(rig, "screen.png", 2100)
    assert (rig.project / "screen.png").stat().st_size > 12_000_000
    done = rig.turn(flags="--attach screen.png")
    (sent,) = pictures_sent(rig.model.requests[0])
    assert len(sent) < 3_500_000 and Image.open(io.BytesIO(sent)).size == (2000, 2000)
    assert "screen.png was shrunk" in done.stderr


@pytest.mark.slow
def test_an_image_that_the_provider_refuses_becomes_a_note_for_good(rig):
    picture(rig, "screen.png", 40)

    def no_pictures(body):
        return Reply(status=400, error={"message": "Bad image."}) if pictures_sent(body) else say("ok")

    done = rig.turn(call("load_image_for_analysis", image_path="screen.png"), no_pictures, no_pictures)
    assert done.stdout == "ok\n" and "screen.png was replaced" in done.stderr
    assert len(pictures_sent(rig.model.requests[1])) == 1
    rig.turn(say("word " * 3000), flags="-c")
    assert "screen.png was left out" in rig.sent("tool")[0]
    rig.set_window(4000)
    assert "summary" in rig.turn(no_pictures, flags="-c").stderr


def test_a_refusal_that_has_nothing_to_do_with_an_image_leaves_it_in_place(rig):
    picture(rig, "a.png", 40)
    refusal = Reply(status=400, error={"message": "Bad day."})
    events = drive(rig, *[refusal] * 4, attach=[rig.project / "a.png"])
    assert events[-1].stop_reason == "error" and not of(events, "media_dropped")
    drive(rig, resume=events[0].session)
    assert len(pictures_sent(rig.model.requests[-1])) == 1


@pytest.mark.slow
def test_a_model_without_vision_reads_a_note_where_an_image_was(rig):
    picture(rig, "a.png", 40)
    rig.turn(flags="--attach a.png")
    catalog = json.loads((rig.home / "extra_models.json").read_text())
    catalog["scripted"]["vision"] = False
    rig.write(rig.home / "extra_models.json", json.dumps(catalog))
    rig.turn(flags="-c")
    assert not pictures_sent(rig.model.requests[-1]) and "a.png was left out" in rig.sent("user")[0]
    assert "cannot see images" in rig.cli("-p", "Look.", "-c", "--attach", "a.png").stderr


def test_a_pdf_is_attached_as_text(rig):
    rig.write("spec.PDF", pdf("The port is 8421."))
    rig.turn(flags="--attach spec.PDF")
    assert '<file path="spec.PDF">\n[Page 1 of 1]\nThe port is 8421.\n' in rig.sent("user")[0]


@pytest.mark.slow
def test_the_rest_of_a_long_pdf_can_be_read(rig):
    def read_on(request):
        path, line = re.search(r"the rest, read (\S+) with start_line=(\d+)", json.dumps(request)).groups()
        return call("read_file", file_path=path, start_line=int(line))

    rig.set_window(20_000)
    rig.write("book.pdf", pdf(*["Some ordinary words of a long book.\n" * 50] * 12, "The end."))
    rig.turn(read_on, say("ok"), flags="--attach book.pdf")
    assert "The end." not in rig.sent("user")[0]
    assert "The end." in rig.sent("tool")[0]


def test_a_notebook_is_attached_as_cells_and_counts_as_read(rig):
    picture = {"output_type": "display_data", "data": {"image/png": "QUJD" * 200_000}, "metadata": {}}
    cell = {"cell_type": "code", "execution_count": 1, "metadata": {}, "source": "plot(1)", "outputs": [picture]}
    file = rig.write("n.ipynb", json.dumps({"cells": [cell], "metadata": {}, "nbformat": 4, "nbformat_minor": 4}))
    edit = call("edit_notebook", file_path="n.ipynb", cell="cell-0", source="plot(2)")
    rig.turn(edit, say("ok"), flags="--yes --attach n.ipynb")
    assert "[code cell id=cell-0]\nplot(1)\n[output]\n[image/png]" in rig.sent("user")[0]
    assert "QUJD" not in rig.sent("user")[0]
    assert "plot(2)" in file.read_text()
