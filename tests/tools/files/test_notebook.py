import json

import pytest

from support.scripted import patch_text

PICTURE = {"output_type": "display_data", "data": {"image/png": "QUJD" * 8000, "text/plain": ["<Figure>"]}}
LOG = {"output_type": "stream", "name": "stdout", "text": [f"total {n}\n" for n in range(500)]}
ERROR = {"output_type": "error", "ename": "E", "evalue": "", "traceback": ["\x1b[31mKeyError\x1b[0m: 'k'"]}


def code(source, *outputs, **more):
    cell = {"cell_type": "code", "execution_count": 1, "metadata": {}, "outputs": list(outputs), **more}
    return dict(sorted({**cell, "source": source.splitlines(keepends=True)}.items()))


def notebook(*cells, minor=4):
    return {"cells": list(cells), "metadata": {"kernel": "python3", "é": 1}, "nbformat": 4, "nbformat_minor": minor}


def study(first='total = 1\nprint("é")', second="plot(total)"):
    return notebook(code(first, LOG), code(second, PICTURE, ERROR))


def saved(bench, content):
    file = bench.write("n.ipynb", json.dumps(content, indent=1, ensure_ascii=False) + "\n")
    bench("read_file", file_path="n.ipynb")
    return file


def change(old, new, **more):
    return {"file_path": "n.ipynb", "replacements": [{"old_str": old, "new_str": new, **more}]}


def test_a_notebook_reads_as_cells(bench):
    saved(bench, study())
    text = bench("read_file", file_path="n.ipynb").text
    for part in ("[code cell id=cell-1]", 'print("é")', "total 499", "[image/png]", "KeyError: 'k'", "edit_notebook"):
        assert part in text
    assert "QUJD" not in text
    assert "total 250" not in text
    assert "start_line=3" in bench("read_file", file_path="n.ipynb", num_lines=2).text


@pytest.mark.parametrize(
    "dump",
    [
        lambda content: json.dumps(content, indent=1, ensure_ascii=False) + "\n",
        lambda content: "\ufeff" + json.dumps(content, indent="\t", ensure_ascii=False).replace("\n", "\r\n"),
        lambda content: json.dumps(content, indent=2),
        json.dumps,
    ],
)
def test_an_edit_of_the_view_changes_only_that_source(bench, dump):
    file = bench.write("n.ipynb", dump(study()))
    diff = bench("replace_in_file", **change('1\nprint("é")', '2\nprint("è")\n')).diff
    assert '\n-print("é")\n' in diff
    assert file.read_bytes() == dump(study('total = 2\nprint("è")\n')).encode()


def test_outputs_are_not_matched_and_labels_may_be_quoted(bench):
    file = saved(bench, study())
    assert "replaced: 2" in bench("replace_in_file", **change("total", "n", replace_all=True)).text
    bench("replace_in_file", **change("[code cell id=cell-1]\nplot(n)", "[code cell id=cell-1]\nshow(n)"))
    body = ' print("é")\n+done()\n [output]\n@@ [code cell id=cell-1]\n+import show'
    bench("apply_patch", input=patch_text(f"*** Update File: n.ipynb\n{body}"))
    assert json.loads(file.read_text()) == study('n = 1\nprint("é")\ndone()', "import show\nshow(n)")


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("total 499", "x", "inside a cell"),
        ("[code cell id=cell-1]\nplot(total)\n", "", "inside a cell"),
        ("plot(total)", "plot(total)\n[code cell id=cell-2]\nmore()", "edit_notebook"),
        ("plot(totl)", "x", "\tplot(total)"),
        ('"nbformat": 4,', '"nbformat": 4', "not be a valid notebook"),
        ('"nbformat": 4,', "", "nbformat: int"),
    ],
)
def test_a_bad_edit_leaves_the_notebook_alone(bench, old, new, said):
    file = saved(bench, study())
    assert said in bench.refusal("replace_in_file", **change(old, new))
    assert json.loads(file.read_text()) == study()


def test_the_view_is_never_saved_as_the_file(bench):
    saved(bench, study())
    for name in ("n.ipynb", "new.ipynb"):
        assert "not be a valid notebook" in bench.refusal("create_file", file_path=name, content="[code cell]\nx\n")


def test_the_json_can_still_be_edited_and_mended(bench):
    file = saved(bench, study())
    bench("replace_in_file", **change('"python3"', '"julia"'))
    assert json.loads(file.read_text())["metadata"]["kernel"] == "julia"
    file.write_text("<<<<<<< ours\n=======\n{}")
    assert "<<<<<<<" in bench("read_file", file_path="n.ipynb").text
    bench("replace_in_file", **change("<<<<<<< ours\n", ""))


def test_cells_are_inserted_replaced_and_deleted(bench):
    file = saved(bench, notebook(code("a", LOG), code("b", LOG), code("c")))

    def edit(**arguments):
        bench("read_file", file_path="n.ipynb")
        return bench("edit_notebook", file_path="n.ipynb", **arguments)

    assert "cell-3" in edit(action="insert", cell="cell-2", source="End", cell_type="markdown").text
    assert "new numbers" in edit(action="insert", source="Top", cell_type="raw").text
    edit(cell=1, source="x\ny")
    edit(cell="cell-2", source="Prose", cell_type="markdown")
    assert "-c\n" in edit(action="delete", cell="3").diff
    edit(action="delete", cell=0)
    prose = [{"cell_type": "markdown", "metadata": {}, "source": [text]} for text in ("Prose", "End")]
    assert file.read_text() == json.dumps(notebook(code("x\ny", LOG), *prose), indent=1, ensure_ascii=False) + "\n"


def test_a_new_notebook_has_ids(bench):
    arguments = {"file_path": "n.ipynb", "action": "insert", "source": "1"}
    assert bench.preview("edit_notebook", **arguments) == bench("edit_notebook", **arguments).diff
    bench("edit_notebook", **arguments)
    first, second = json.loads((bench.folder / "n.ipynb").read_text())["cells"]
    assert second["id"] in bench.refusal("edit_notebook", file_path="n.ipynb", action="delete", cell="absent")
    for cell in (second, first):
        bench("edit_notebook", file_path="n.ipynb", action="delete", cell=cell["id"])
    assert json.loads((bench.folder / "n.ipynb").read_text())["cells"] == []


def test_a_cell_is_not_replaced_blind(bench):
    arguments = {"file_path": "n.ipynb", "cell": 0, "source": "x"}
    bench.write("n.ipynb", json.dumps(study()))
    assert "Read n.ipynb before" in bench.refusal("edit_notebook", **arguments)
    saved(bench, study()).write_text(json.dumps(study("by hand")))
    assert "Read it again" in bench.refusal("edit_notebook", **arguments)


def test_a_number_is_not_trusted_after_the_cells_have_moved(bench):
    saved(bench, notebook(code("a"), code("b"), code("c")))
    bench("edit_notebook", file_path="n.ipynb", action="delete", cell="cell-0")
    assert "Read it again" in bench.refusal("edit_notebook", file_path="n.ipynb", action="delete", cell="cell-1")


@pytest.mark.parametrize("pattern", ["print", r'print\("', "^print", r"\)$", "é"])
@pytest.mark.parametrize("directory", [".", "n.ipynb"])
def test_grep_finds_a_cells_line_as_read_file_numbers_it(bench, pattern, directory):
    bench.write("n.ipynb", json.dumps(study(second="plot"), indent=1))
    assert bench("grep", search_string=pattern, directory=directory).text == 'n.ipynb:3:print("é")'
    assert bench("read_file", file_path="n.ipynb", start_line=3, num_lines=1).text.startswith('3\tprint("é")')


def test_grep_shows_a_notebooks_json_only_if_nothing_else_matches(bench):
    saved(bench, study())
    bench.write("a.py", "QUJD = 1\n")
    assert bench("grep", search_string="QUJD").text == "a.py:1:QUJD = 1"
    assert '"kernel": "python3"' in bench("grep", search_string="kernel").text


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ('"name": "stdout",', "", "output.name"),
        ('"output_type": "error"', '"output_type": "failure"', "output.output_type"),
        ('"nbformat": 4,', '"nbformat": 4, "title": "x",', "title: not allowed"),
        ('"kernel": "python3"', '"kernelspec": {"name": "python3"}', "kernelspec.display_name"),
        ('"cells": [\n  {', '"cells": [\n  {"id": "a",', "nbformat_minor >= 5"),
    ],
)
def test_an_edit_of_the_json_keeps_to_nbformat(bench, old, new, fault):
    saved(bench, study())
    assert fault in bench.refusal("replace_in_file", **change(old, new))
