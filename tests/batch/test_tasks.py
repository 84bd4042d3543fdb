import pytest

from glasshound.batch.tasks import Task, read_tasks
from glasshound.core.errors import GlasshoundError


def read(folder, content):
    (folder / "tasks.jsonl").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_tasks(folder / "tasks.jsonl", "en")


@pytest.mark.parametrize(
    "typed",
    [
        '\ufeff{"id": 7, "prompt": "修好它", "timeout": 5}\r\n\r\n',
        '// a note\n  {"ID": " 7 ", " Prompt": "修好它 ", "timeout": "5", "check": null,},  \n',
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, typed):
    assert read(tmp_path, typed) == [Task("修好它", "7", timeout=5)]


def test_a_folder_is_found_beside_the_file_and_a_url_is_a_repository(tmp_path):
    (tmp_path / "app").mkdir()
    local, remote = read(tmp_path, '{"prompt": "a", "folder": "app"}\n{"prompt": "b", "folder": "git@host:a.git"}')
    assert (local.id, local.folder, local.git) == ("1", str(tmp_path / "app"), "")
    assert (remote.id, remote.folder, remote.git) == ("2", "", "git@host:a.git")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"prompt": "a"', "not a task"),
        ("[1]", "not a task"),
        ('{"prompt": "a", "id": ["x"]}', r"\$\.id"),
        (r'{"prompt": "a", "check": "grep 1\.5 out"}', r"no escape \\\."),
        ('{"check": "true"}', "prompt"),
        ('{"prompt": " "}', "empty"),
        ('{"promt": "a"}', "no field 'promt'"),
        ('{"prompt": "a", "timeout": -1}', "timeout"),
        ('{"prompt": "a", "folder": "missing"}', "no folder missing"),
        ('{"prompt": "a", "folder": ".", "git": "."}', "not both"),
        ('{"prompt": "a", "ref": "main"}', "goes with"),
        ('{"prompt": "a", "id": "1"}', "also that of line 1"),
    ],
)
def test_a_bad_line_is_named_with_its_cause(tmp_path, line, cause):
    with pytest.raises(GlasshoundError, match=rf"tasks\.jsonl:2: .*{cause}"):
        read(tmp_path, f'{{"prompt": "fine"}}\n{line}\n')
