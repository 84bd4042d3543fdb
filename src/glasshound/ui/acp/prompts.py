"""Turns an editor's prompt blocks into text and attachments."""

import mimetypes
import re
from base64 import b64decode
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from acp import schema

from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import PromptSection
from glasshound.engine.attachments import MAX_TEXT_BYTES
from glasshound.tools.context import ToolContext
from glasshound.tools.files.access import display_path

PromptBlock = (
    schema.TextContentBlock
    | schema.ImageContentBlock
    | schema.AudioContentBlock
    | schema.ResourceContentBlock
    | schema.EmbeddedResourceContentBlock
)
_OPENING = "([{@（「"
_CLOSING = r"$|[\s)\]},:;!?'）」，。：；！？、]|\.(?!\w)"  # `.env` is a name


@dataclass
class EditorPrompt:
    text: str = ""
    embedded: list[PromptSection] = field(default_factory=list)  # as the editor has them, saved or not
    files: list[Path] = field(default_factory=list)

    def add(self, text: str) -> None:
        """Zed keeps the spaces around a mention. Other editors send blocks with nothing between them."""
        glued = self.text[-1:].strip().strip(_OPENING) and not re.match(_CLOSING, text)
        self.text += f" {text}" if glued else text


def read_prompt(blocks: Sequence[PromptBlock], ctx: ToolContext, scratch: Path) -> EditorPrompt:
    """A linked file is only named, so that reading it goes through the approval check."""
    prompt = EditorPrompt()
    for number, block in enumerate(blocks, 1):
        match block:
            case schema.TextContentBlock(text=text):
                prompt.add(text)
            case schema.ResourceContentBlock(uri=uri):
                prompt.add(_display_name(uri, ctx))
            case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents(uri=uri, text=text)):
                if len(text.encode(errors="replace")) > MAX_TEXT_BYTES:
                    raise GlasshoundError("attach.too_big", path=_display_name(uri, ctx), limit=MAX_TEXT_BYTES)
                prompt.add(_display_name(uri, ctx))
                prompt.embedded.append(PromptSection(_display_name(uri, ctx), text))
            case schema.EmbeddedResourceContentBlock(resource=schema.BlobResourceContents() as blob):
                prompt.add(_display_name(blob.uri, ctx))
                prompt.files.append(_saved(blob.blob, blob.mime_type or "", scratch / str(number)))
            case schema.ImageContentBlock() | schema.AudioContentBlock():
                prompt.files.append(_saved(block.data, block.mime_type, scratch / str(number)))
    return prompt


def _display_name(uri: str, ctx: ToolContext) -> str:
    if not uri.startswith("file://"):
        return uri
    parts = urlsplit(uri)
    return display_path(ctx, Path(unquote(parts.path))) + (f"#{parts.fragment}" if parts.fragment else "")


def _saved(encoded: str, media_type: str, stem: Path) -> Path:
    # Any suffix of the right kind will do, since the format is read from the bytes.
    usual = {"image": ".png", "audio": ".wav", "video": ".mp4"}.get(media_type.partition("/")[0])
    file = stem.with_suffix(usual or mimetypes.guess_extension(media_type) or "")
    try:
        file.write_bytes(b64decode(encoded))
    except ValueError as error:
        raise GlasshoundError("acp.not_base64", cause=error) from error
    return file
