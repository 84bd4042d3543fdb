import re

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import read_config_json
from glasshound.core.settings import SETTING_TYPES, Settings, load_settings, save_setting


@pytest.mark.parametrize(
    "text",
    [
        "[glasshound]\nmode = accept_edits\ntop_p = 0.5\nbell = false\n",
        "\ufeff[Glasshound]\r\nMODE=Accept-Edits  \r\n  top-p : 0.5\r\n\tbell = Off\r\n",
        '# no section\nmode = "accept_edits"\ntop_p = 0.5  # why\n; more\nbell = no\nmodel =',
        "[puppy]\nmode = ask\nmode = accept edits\ntop_p = .5\nbell = 0\n",
    ],
    ids=["clean", "windows", "loose", "repeated"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(rig, text):
    rig.write(rig.home / "glasshound.cfg", text)
    assert load_settings() == (Settings(mode="accept_edits", top_p=0.5, bell=False), [])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[glasshound]\n\nmax_steps = many\n", r"cfg:3: max_steps cannot be 'many'"),
        ("mode = wild\n", r"cfg:1: .*Choose from: ask,"),
        ("budget_tokens = 100.000\n", r"cfg:1: budget_tokens"),
        ("temperature = nan\n", r"cfg:1: temperature"),
        ("bell = true\njust words\n", r"cfg, line 2"),
        (b"bell = true\nmodel = caf\xe9\n", r"cfg, line 2: this is not UTF-8"),
    ],
)
def test_a_bad_line_is_named(rig, content, message):
    rig.write(rig.home / "glasshound.cfg", content)
    with pytest.raises(GlasshoundError, match=message):
        load_settings()


def test_a_misspelt_key_gets_a_suggestion_and_the_turn_goes_on(rig):
    rig.write(rig.home / "glasshound.cfg", "tempreature = 1\ntop_p = 0.5\n")
    assert "cfg:1: There is no setting called tempreature. Did you mean temperature?" in rig.turn().stderr
    assert rig.model.requests[0]["top_p"] == 0.5


@pytest.mark.parametrize("value", ["ruff check . && echo 100% 'a #b'", "x # y", '"my tool" -x', "a;b"])
def test_a_command_is_saved_and_read_back_whole(rig, value):
    save_setting("check_command", value)
    assert load_settings()[0].check_command == value


def test_quotes_around_a_whole_command_are_not_part_of_it():
    assert Settings().changed("check_command", '"ruff check ."').check_command == "ruff check ."


def test_saving_changes_one_line_and_never_a_broken_file(rig):
    file = rig.write(rig.home / "glasshound.cfg", "[glasshound]\n# mine\nMode = ask\nseed = 1\nbell = no\n")
    save_setting("mode", "yes")
    save_setting("seed", "")
    save_setting("agent_model_mini", "smollm2")
    assert file.read_text() == "[glasshound]\n# mine\nmode = yes\nbell = no\nagent_model_mini = smollm2\n"
    file.write_text("just words\n")
    with pytest.raises(GlasshoundError):
        save_setting("mode", "yes")
    assert file.read_text() == "just words\n"


def test_saving_keeps_a_files_bom_and_line_endings(rig):
    file = rig.write(rig.home / "glasshound.cfg", "\ufeff[glasshound]\r\nmode = ask\r\n")
    save_setting("seed", "1")
    assert file.read_bytes().decode() == "\ufeff[glasshound]\r\nmode = ask\r\nseed = 1\r\n"


def test_typed_json_may_have_a_bom_comments_and_trailing_commas(rig):
    assert read_config_json(rig.write("a.json", '\ufeff{\r\n // why\r\n "a": [1,],\r\n}')) == {"a": [1]}
    with pytest.raises(GlasshoundError, match=r"b\.json, line 3"):
        read_config_json(rig.write("b.json", '{\n "森": 1\n "b": 2\n}'))


@pytest.mark.parametrize(
    "key", [key for key, kind in SETTING_TYPES.items() if re.search(r"\b(int|float)\b", str(kind))]
)
def test_a_bad_number_is_told_its_bounds_in_chinese_too(key):
    for text in ("-1", "many", "nan"):
        with pytest.raises(GlasshoundError) as caught:
            Settings().changed(key, text)
        assert re.fullmatch(rf"{key} 不能是 '{text}'，必須是\w+：[≥>] [\d.]+(, ≤ \d+)?。", caught.value.worded("zh-TW"))


@pytest.mark.parametrize(
    "typed",
    ["a, b c  # why", '"a", "b c"', "'a, b c'", "a，b c", "a、b c,", '["a", "b c"] ; why', '["a", "b c",]'],
)
def test_a_list_as_people_type_it(typed):
    assert Settings().changed("disabled_skills", typed).disabled_skills == ("a", "b c")


def test_a_backslash_in_typed_json_is_never_silently_dropped(rig):
    fine = rig.write("a.json", r"""{/* C:\dir "x */ "a": "\\d \"\u00e9\n\/", 'b': 'it\'s'} // \d""")
    assert read_config_json(fine) == {"a": '\\d "é\n/', "b": "it's"}
    with pytest.raises(GlasshoundError, match=r"b\.json:2: JSON has no escape \\d\. .* twice: \\\\d"):
        read_config_json(rig.write("b.json", '{"url": "http://a",\n"match": "\\\\\\d+"}'))
    with pytest.raises(GlasshoundError, match=r"no escape \\s"):
        Settings().changed("skill_directories", r'["my\skills"]')
