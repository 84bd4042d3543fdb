"""Put a server's request for input to the user as questions, and return the protocol's answer."""

import math
from typing import Any
from urllib.parse import urlsplit

from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import Json
from glasshound.extensions.mcp.schemas import validate_arguments
from glasshound.tools.context import ToolContext
from glasshound.tools.output import clean_text

MAX_FIELDS = 50
MAX_TEXT = 2000
ATTEMPTS = 3
_DECLINED: Json = {"action": "decline"}


async def elicit(ctx: ToolContext, server: str, request: Json) -> Json:
    """The user first agrees or declines, since a question in the terminal has no other way to say no."""
    data = {"name": server, "message": _shown(ctx, request.get("message"))}
    if request.get("mode") == "url":
        if not (host := _host_of(url := request["url"])):
            return _DECLINED
        agreed = await _agrees(ctx, ctx.translate("mcp.asks_to_visit", host=host, url=url, **data), "mcp.visited")
        return {"action": "accept"} if agreed else _DECLINED
    schema = request.get("requestedSchema") or {}
    fields = {name: field for name, field in (schema.get("properties") or {}).items() if isinstance(field, dict)}
    yes = "mcp.fill_in" if fields else "mcp.agree"
    if len(fields) > MAX_FIELDS or not await _agrees(ctx, ctx.translate("mcp.asks", **data), yes):
        return _DECLINED
    return await _fill_in(ctx, server, fields, schema.get("required") or ())


async def _agrees(ctx: ToolContext, question: str, yes: str) -> bool:
    options = [{"label": ctx.translate(code)} for code in (yes, "mcp.decline")]
    answers = await ctx.host.ask_user(({"question": question, "options": options},)) if ctx.host else None
    return [text.casefold() for answer in answers or () for text in answer] in (
        [ctx.translate(yes).casefold()],
        ["y"],
        ["yes"],
    )


async def _fill_in(ctx: ToolContext, server: str, fields: dict[str, Json], required: Any) -> Json:
    """Ask again for each field whose answer does not fit."""
    assert ctx.host
    content: Json = {}
    problems = dict.fromkeys(fields, "")
    for _ in range(ATTEMPTS):
        if not problems:
            break
        asked = [_question(ctx, server, name, fields[name], name in required, why) for name, why in problems.items()]
        if (answers := await ctx.host.ask_user(tuple(asked))) is None or len(answers) != len(asked):
            return _DECLINED
        for name, answer in zip(list(problems), answers, strict=True):
            try:
                if (value := _value(ctx, fields[name], [text for text in answer if text.strip()])) is not None:
                    validate_arguments(server, {"properties": {name: fields[name]}}, {name: value})
                    content[name] = value
                elif name in required:
                    raise ValueError(name)
                del problems[name]
            except (ValueError, GlasshoundError):
                problems[name] = ctx.translate("mcp.does_not_fit")
    return {"action": "cancel"} if problems else {"action": "accept", "content": content}


def _question(ctx: ToolContext, server: str, name: str, field: Json, required: bool, problem: str) -> Json:
    choices, default = _choices(ctx, field), field.get("default")
    keys = ("format", "minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", "pattern")
    notes = [f"{key} {field[key]}" for key in keys if key in field]
    if field.get("type") in ("integer", "number"):
        notes.insert(0, ctx.translate("mcp.integer" if field["type"] == "integer" else "mcp.number"))
    if default is not None:
        label = next((label for label, value in choices.items() if value == default), default)
        notes.append(ctx.translate("mcp.default", value=label))
    elif not required:
        notes.append(ctx.translate("mcp.optional"))
    text = ": ".join(str(part) for part in (field.get("title") or name, field.get("description")) if part)
    return {
        "question": _shown(ctx, f"{problem} {text} ({', '.join(notes)})".removesuffix(" ()").strip()),
        "header": server,
        "options": [{"label": label} for label in choices],
        "multi_select": field.get("type") == "array",
        "optional": default is not None or not required,
    }


def _choices(ctx: ToolContext, field: Json) -> Json:
    """Map each label to its value."""
    if field.get("type") == "boolean":
        return {ctx.translate("mcp.yes"): True, ctx.translate("mcp.no"): False}
    one = field["items"] if isinstance(field.get("items"), dict) else field
    titled = [option for option in one.get("oneOf") or one.get("anyOf") or () if "const" in option]
    values = one.get("enum") or [option["const"] for option in titled]
    titles = one.get("enumNames") or [option.get("title") for option in titled]
    is_titled = all(titles) and len(set(titles)) == len(values)
    return {_shown(ctx, label): value for label, value in zip(titles if is_titled else values, values, strict=True)}


def _value(ctx: ToolContext, field: Json, texts: list[str]) -> Any:
    if not texts:
        return field.get("default")
    known = {label.casefold(): value for label, value in _choices(ctx, field).items()}
    if field.get("type") == "boolean":
        known |= {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}
    values = [known.get(text.strip().casefold(), text) for text in texts]
    match field.get("type"):
        case "array":
            return values
        case "integer":
            return int(values[-1])
        case "number" if not math.isfinite(float(values[-1])):
            raise ValueError(values[-1])
        case "number":
            return float(values[-1])
    return values[-1]


def _host_of(url: str) -> str | None:
    """Only for a web address that can be shown just as it is. Punycode gives a look-alike name away."""
    try:
        parts = urlsplit(url)
        is_plain = parts.scheme in ("http", "https") and url.isprintable() and not {" ", "\\"} & set(url)
        return parts.hostname.encode("idna").decode() if is_plain and parts.hostname else None
    except ValueError:
        return None


def _shown(ctx: ToolContext, text: object) -> str:
    return clean_text(ctx.secrets, str(text))[:MAX_TEXT].strip()
