"""Convert a server's results to text and images. Binary data is saved to a file, never shown as text."""

import base64
import hashlib
import json
import mimetypes
from contextlib import suppress
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import Json, Media
from glasshound.tools.base import Observation
from glasshound.tools.context import ToolContext
from glasshound.tools.output import BoundedOutput, clean_text

MAX_IMAGES = 10


def blocks_of(result: Json) -> list[Json]:
    """Structured content is added unless the text repeats it."""
    blocks = [*result.get("content", ()), *result.get("contents", ())]
    for message in result.get("messages", ()):
        blocks += [message["content"]] if message["role"] == "user" else [{"text": "assistant:"}, message["content"]]
    blocks = [block.get("resource", block) for block in blocks]
    structured = result.get("structuredContent")
    if structured is not None and not _repeated(structured, [block["text"] for block in blocks if "text" in block]):
        blocks.append({"text": json.dumps(structured, ensure_ascii=False)})
    return blocks


def observation_of(ctx: ToolContext, result: Json) -> Observation:
    shown: list[Media] = []
    text = "\n".join(_text_of(ctx, block, shown) for block in blocks_of(result))
    excerpt = BoundedOutput(ctx)
    excerpt.add(clean_text(ctx.secrets, text))
    return Observation(str(excerpt), ok=not result.get("isError"), shown=tuple(shown))


def describe_resource(resource: Json) -> tuple[str, str]:
    return resource.get("uri") or resource["uriTemplate"], resource.get("description") or resource.get("name", "")


def describe_prompt(prompt: Json) -> tuple[str, str]:
    arguments = ", ".join(one["name"] + ("" if one.get("required") else "?") for one in prompt.get("arguments", ()))
    return f"{prompt['name']}({arguments})", prompt.get("description", "")


def _repeated(structured: object, texts: list[str]) -> bool:
    values = []
    for text in texts:
        try:
            values.append(json.loads(text))
        except (ValueError, RecursionError):
            values.append(text)
    # Python's SDK wraps whatever is not an object in `result`.
    return any(structured in (form, {"result": form}) for form in (*texts, *values, texts, values))


def _text_of(ctx: ToolContext, block: Json, shown: list[Media]) -> str:
    if "text" in block:
        return str(block["text"])
    if (encoded := block.get("data", block.get("blob"))) is None:
        return ": ".join(describe_resource(block))
    kind = block.get("mimeType", "application/octet-stream")
    try:
        path = _saved(ctx, base64.b64decode(encoded), kind)
    except (ValueError, OSError) as error:
        return ctx.translate("mcp.unsaved", kind=kind, cause=error)
    if kind.startswith("image/") and ctx.host and len(shown) < MAX_IMAGES:
        with suppress(GlasshoundError):
            shown.append(ctx.host.store_image(path))
            return ctx.translate("calls.image", path=path.name)
    return ctx.translate("mcp.left_out", kind=kind, path=path)


def _saved(ctx: ToolContext, data: bytes, kind: str) -> Path:
    path = ctx.ensure_spill() / (hashlib.sha256(data).hexdigest()[:16] + (mimetypes.guess_extension(kind) or ".bin"))
    path.write_bytes(data)
    return path
