import subprocess
import sys

import pytest

from glasshound.core.files import read_project_text

CODE = "".join(f"def function_{n}(value):\r\n    return value + {n}\r\n" for n in range(40))
SAMPLES = [
    ("cp950", "這是系統的設定檔，請勿任意修改", "訂單管理"),
    ("cp950", "使用者名稱不可為空白", "許功蓋"),
    ("gbk", "这是系统的配置文件，请勿随意修改", "订单管理"),
    ("gb18030", "这是系统的配置文件，请勿随意修改😀", "订单😎"),
    ("cp932", "合計金額を計算する", "表示ソフト"),
    ("cp932", "ドライバーをインストール", "ドライバー"),
    ("euc_kr", "사용자 이름은 필수입니다", "주문 관리"),
    ("cp1252", "Größe der Datei ändern", "“Übung”"),
    ("utf-16", "設定", "訂單😀"),
    ("utf-16-be", "\ufeff設定", "訂單"),
    ("utf-16-le", "settings", "訂單"),
    ("utf-32", "設定", "訂單"),
]


def replace(old, new):
    return {"file_path": "f", "replacements": [{"old_str": old, "new_str": new}]}


@pytest.mark.parametrize("rest", ["", CODE], ids=["short", "source"])
@pytest.mark.parametrize(("codec", "comment", "title"), SAMPLES)
def test_a_file_is_read_and_edited_in_its_own_encoding(bench, codec, comment, title, rest):
    text = f"{comment}\r\ntitle=old\r\n{rest}"
    file, comment = bench.write("f", text.encode(codec)), comment.removeprefix("\ufeff")
    assert bench("read_file", file_path="f").text.startswith(f"1\t{comment}\n2\ttitle=old\n")
    diff = bench("replace_in_file", **replace("old", title)).diff
    assert f" {comment}\n-title=old\n+title={title}\n" in diff
    assert file.read_bytes() == text.replace("old", title).encode(codec)


def test_an_overwrite_and_a_delete_follow_the_encoding(bench):
    file = bench.write("f", "這是系統的設定檔\r\n".encode("big5"))
    bench("read_file", file_path="f")
    bench("create_file", file_path="f", content="這是訂單的資料\n", overwrite=True)
    assert file.read_bytes() == "這是訂單的資料\r\n".encode("big5")
    assert "-這是訂單的資料\n" in bench("delete_file", file_path="f").diff


def test_later_pages_of_a_wide_file_are_found(bench):
    bench.write("f", "".join(f"上{n}\n" for n in range(30_000)).encode("utf-16"))  # 上 holds the byte of LF
    assert bench("read_file", file_path="f", start_line=29_999).text == "29999\t上29998\n30000\t上29999\n"


def test_a_trail_byte_is_not_taken_for_ascii(bench):
    text = "這是許功蓋的資料\npath=a\\b\n"  # each of 許功蓋 ends in the byte of a backslash
    file = bench.write("f", text.encode("big5"))
    assert bench("grep", search_string=r"\\").text == "f:2:path=a\\b"
    bench("replace_in_file", **replace("\\", "/"))
    assert file.read_bytes() == text.replace("\\", "/").encode("big5")


def test_a_character_that_the_encoding_lacks_is_refused(bench):
    file = bench.write("f", before := "這是系統的設定檔\ntitle=old\n".encode("big5"))
    assert "Big5, which has no '😀'" in bench.refusal("replace_in_file", **replace("old", "😀"))
    assert file.read_bytes() == before


def test_a_weak_guess_takes_only_ascii(bench):
    file = bench.write("f", "# 測試\ntitle=old\n".encode("big5"))  # these four bytes are good GBK and EUC-KR too
    assert "a guess" in bench("read_file", file_path="f").text
    assert "two encodings" in bench.refusal("replace_in_file", **replace("old", "管理"))
    bench("replace_in_file", **replace("old", "new"))
    assert file.read_bytes() == "# 測試\ntitle=new\n".encode("big5")


def test_a_character_with_two_codes_keeps_its_own(bench):
    head = "これはシステムの設定ファイルです\n".encode("cp932") + b"\x87\x9a=1\n"  # Python writes this ∵ as 81 E6
    file = bench.write("f", head + b"title=old\n")
    bench("replace_in_file", **replace("old", "注文"))
    assert "Line 2" in bench.refusal("replace_in_file", **replace("=1", "=2"))
    assert file.read_bytes() == head + "title=注文\n".encode("cp932")


def test_damaged_utf16_is_not_edited(bench):
    bench.write("f", "title=old\n".encode("utf-16") + b"\x00\xd8")
    assert "not valid UTF-16" in bench.refusal("replace_in_file", **replace("old", "new"))


def test_utf8_with_a_bad_byte_is_still_utf8(bench):
    file = bench.write("f", "# 計算總金額\ntitle=old\n".encode() + b"\xff")
    assert bench("read_file", file_path="f").text.startswith("1\t# 計算總金額\n")
    bench("replace_in_file", **replace("old", "訂單"))
    assert file.read_bytes() == "# 計算總金額\ntitle=訂單\n".encode() + b"\xff"


@pytest.mark.parametrize("pattern", ["title", "系.的"])
def test_grep_finds_and_shows_text_in_any_encoding(bench, pattern):
    texts = {"big5": "這是系統的設定檔", "gbk": "这是系统的配置文件", "utf-16": "系統的設定", "utf-8": "系統的說明"}
    for codec, text in texts.items():
        bench.write(f"in/{codec}", f"title={text}\r\n".encode(codec))
    lines = [f"in/{codec}:1:title={text}" for codec, text in texts.items()]
    assert bench("grep", search_string=pattern).text.split("\n") == lines
    assert bench("grep", search_string=pattern, directory="in/big5").text == lines[0]


def test_a_rules_file_may_be_in_any_encoding(bench):
    file = bench.write("AGENTS.md", "請先執行測試，再回報結果\r\n".encode("big5"))
    assert read_project_text(file, bench.folder) == "請先執行測試，再回報結果\n"


def test_utf8_loads_no_detector():
    check = "import sys, glasshound.core.encoding as e; e.decode('森'.encode()); print('chardet' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "False\n"
