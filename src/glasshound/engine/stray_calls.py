"""Finds a call that a model wrote as text. Servers leave it there when their template or parser does not fit the model.

It is never run: the text may be an example, or a quotation from a file that the model read.
"""

import re
from collections.abc import Collection

from glasshound.core.events import Parsed

_NAME = r"[\w.:-]{1,100}+"
# How a call begins in the common forms. A tag alone is not enough, since prose may name one.
_OPENING = re.compile(
    rf"""
      <[|｜]?(?:[\w-]{{1,20}}:)?(?:tool[_▁]?(?:calls?|use|code)|function_?calls?)[\w▁]*+[|｜]?>
        \s*+(?:[\[{{]|<(?!/|tool_call\|)|```|{_NAME}(?:[{{(]|\s*+<(?!/)|[ ]*+\n\s*+\{{))
    | <(?:function|(?:[\w｜]{{1,20}}[:｜])?invoke)(?:=|\s++name=)["']?{_NAME}["']?\s*+>?\s*+[<{{]  # Qwen Coder, Llama
    | (?:\[TOOL_(?:CALLS|REQUEST)\]|<\|python_tag\|>)\s*+(?:[\[{{]|{_NAME}[\[{{(])              # Mistral, Llama
    | \bto=(?:functions\.{_NAME}|{_NAME}\s*+<\|)[^{{\n]{{0,60}}\{{                              # gpt-oss
    """,
    re.VERBOSE | re.IGNORECASE,
)
# With no tag, only the name of a tool on offer shows that it is a call. Each starts a line.
_UNTAGGED = re.compile(
    rf"""^[ \t]*+(?:
      (?:<tools?>\s*+|functools)?\[?\s*+\{{\s*+(?>(?:"(?:type|id)":\s*+"[\w-]*+",\s*+)*)(?:"function":\s*+\{{\s*+)?
        "(?:name|tool|function)":\s*+"({_NAME})"\s*+(?:\}}|,\s*+"(?:arguments|parameters|args|input)")
    | call:({_NAME})\{{
    | (?:\[|print\()?(?:(?:default_api|functions)\.)?(?P<python>[\w-]++)\((?:\w++=|\{{|\)[)\]]?\Z)
    | ({_NAME})\[ARGS\]
    | <([\w-]++)>\s*+<\w
    )""",
    re.VERBOSE | re.MULTILINE,
)
_PYTHON_END = re.compile(r"""(?:["'\]}(\d]|True|False)\s*+\)[)\]]?\Z""")
_CODE = re.compile(
    r"^[ \t]*+(`{3,}+|~{3,}+)[^`\n]*+\n(?s:.*?)(?:^[ \t]*+\1|\Z)"  # fenced
    r"|(?<!`)(`{1,3}+)[^\n]{1,2000}?\2"  # inline
    r"|^>.*+",  # quoted
    re.MULTILINE,
)
_ONLY_A_FENCE = re.compile(r"```(?:json|python|xml)?[^\S\n]*+\n((?:(?!\n```).)*)\n?```", re.DOTALL)
_FENCED_CALL = re.compile(r"^```tool_(?:code|call)[^\S\n]*+\n((?:(?!\n```).)*)\n```\Z", re.DOTALL | re.MULTILINE)
_INTENT = re.compile(r"(?i)\b(let me|let's|I(['’]ll| will| need to| am going to))\b|讓我|让我|我(來|来|將|将|先|要)")
_EXAMPLE = re.compile(r"(?i)example|explain|show you|would|looks? like|format|例|說明|说明|格式")


def has_stray_call(parsed: Parsed, tools: Collection[str]) -> bool:
    """A call in the thinking counts only at its end. Anywhere else, the model was only considering it."""
    if parsed.calls or not tools:
        return False
    reply, thinking = parsed.reply.strip(), parsed.thinking.strip()
    if _ends_with_call(reply, tools) or _starts_sentence_with_call(reply, tools):
        return True
    return _ends_with_call(thinking, tools) and (not reply or _starts_sentence_with_call(thinking, tools))


def _ends_with_call(text: str, tools: Collection[str]) -> bool:
    if fenced := _ONLY_A_FENCE.fullmatch(text) or _FENCED_CALL.search(text) or _announced_fence(text):
        is_tagged = bool(_OPENING.match(fenced[1])) and any(name in fenced[1] for name in tools)
        return is_tagged or _names_tool(_UNTAGGED.match(fenced[1]), tools)
    prose = _without_code(text)
    if _OPENING.search(prose) and text.endswith((">", "}", "]")):
        return True
    in_python, in_brackets = _PYTHON_END.search(prose[-100:]), prose.endswith((">", "}", "]"))
    untagged = _UNTAGGED.finditer(prose)
    return any(_names_tool(found, tools) for found in untagged if (in_python if found["python"] else in_brackets))


def _announced_fence(text: str) -> re.Match[str] | None:
    """Match the code block at the end of a short text in which the model says what it will do."""
    lead, _, _ = text.partition("```")
    is_announced = len(lead) < 500 and _INTENT.search(lead) and not _EXAMPLE.search(lead)
    return _ONLY_A_FENCE.fullmatch(text, len(lead)) if is_announced else None


def _starts_sentence_with_call(text: str, tools: Collection[str]) -> bool:
    """The model may have continued as if the call had run, or have stopped in the middle of it."""
    prose = _without_code(text)
    for found in _OPENING.finditer(prose):
        start = found.start()
        before = prose[max(start - 100, 0) : start].rpartition("\n")[2].rstrip()
        if before[-1:] in ("", ".", "!", "。") and any(name in text[start : found.end() + 200] for name in tools):
            return True
    return _names_tool(_UNTAGGED.match(prose), tools) and prose.startswith(("{", "["))


def _names_tool(found: re.Match[str] | None, tools: Collection[str]) -> bool:
    return found is not None and any(name in tools for name in found.groups())


def _without_code(text: str) -> str:
    """Blank out code and quotations, so that the other text keeps its offsets. A fence keeps its opening."""
    return _CODE.sub(lambda code: code[0][:3].ljust(len(code[0]), "`"), text)
