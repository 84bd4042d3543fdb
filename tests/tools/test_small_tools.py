import re
from datetime import datetime
from pathlib import Path
from string import Formatter
from tomllib import loads
from typing import Literal
from zoneinfo import ZoneInfo

import pytest

from glasshound.core.i18n import LOCALES
from glasshound.tools import registry
from glasshound.tools.base import Tool


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("1234*5678", "7006652"),
        (" 2^10 × 3 + 1 =", "3073"),
        ("（１＋２）÷ 4", "0.75"),
        ("10²³", str(10**23)),
        ("2⁻¹", "0.5"),
        ("0.1 + 0.2", "0.3"),
        ("math.sqrt(16) + round(PI, 2)", "7.14"),
        ("factorial(5) + comb(52, 5) + lcm(4, 6)", "2599092"),
        ("10^1999", "1" + "0" * 1999),
    ],
    ids=range(9),
)
def test_arithmetic(bench, expression, value):
    assert bench("calculator", expression=expression).text.endswith(f" = {value}")


@pytest.mark.parametrize(
    ("said", "expressions"),
    [
        ("too large", ["9**9**9", "10^2000", "factorial(10^9)", "comb(10^9, 10^8)", "round(1, -10^9)", "1e308*10"]),
        ("not arithmetic", ["__import__('os')", "().__class__", "'a'*9", "1,234*5", "1<<99", "", "-" * 999 + "x"]),
        ("no value", ["1/0", "sqrt(-1)", "(-8)^0.5", "sin()"]),
        ("in parts", ["1+" * 600]),
    ],
)
def test_refused_arithmetic(bench, said, expressions):
    for expression in expressions:
        assert said in bench.refusal("calculator", expression=expression)


@pytest.mark.parametrize("name", ["Asia/Taipei", " asia/taipei", "Taipei"])
def test_the_time_in_a_zone(bench, name):
    before = datetime.now(ZoneInfo("Asia/Taipei"))
    text = bench("get_current_time", timezone=name).text
    moments = (before, datetime.now(before.tzinfo))
    assert text in [f"The time is {now:%H:%M on %A, %Y-%m-%d}, in Asia/Taipei (UTC+08:00)." for now in moments]


def test_the_default_zone_and_unknown_ones(bench):
    assert datetime.now().astimezone().tzname() in bench("get_current_time").text
    assert "Asia/Tokyo" in bench.refusal("get_current_time", timezone="Asia/Tokio")
    assert "no time zone" in bench.refusal("get_current_time", timezone="GMT+8")
    bench.set(language="zh-TW")
    assert "星期" in bench("get_current_time").text


def test_every_code_is_worded_alike_in_both_languages():
    entries = loads((LOCALES / "tools.toml").read_text("utf-8"))
    source = "".join(file.read_text("utf-8") for file in Path(registry.__file__).parent.rglob("*.py"))
    assert set(re.findall(r"""["']tools\.(\w+)["']""", source)) == set(entries)
    for entry in entries.values():
        english, chinese = ({part[1] for part in Formatter().parse(entry[lang])} - {None} for lang in ("en", "zh"))
        assert english == chinese


def test_a_choice_has_the_type_of_its_values():
    def pick(ctx, word: Literal["a", "b"], number: Literal[1, 2]):
        """Pick."""

    assert Tool(pick).spec.parameters["properties"] == {
        "word": {"type": "string", "enum": ["a", "b"]},
        "number": {"type": "integer", "enum": [1, 2]},
    }
