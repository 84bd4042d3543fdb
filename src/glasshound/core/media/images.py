"""Converting images to a format and size that every provider takes."""

import io
from pathlib import Path

from PIL import Image, ImageOps

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import check_attachment

MAX_FILE_BYTES = 50_000_000
MAX_PIXELS = 80_000_000
SENT_SIDE = 2000
SENT_BYTES = 3_500_000  # under 5 MB as base64
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")


def prepare_image(path: Path) -> tuple[bytes, str, bool]:
    """Return the bytes to send, their media type, and whether the image had to be shrunk."""
    try:
        check_attachment(path, path, MAX_FILE_BYTES)
        with Image.open(path, formats=_FORMATS) as opened:
            if opened.width * opened.height > MAX_PIXELS:
                raise GlasshoundError("attach.too_many_pixels", path=path, limit=MAX_PIXELS)
            picture = ImageOps.exif_transpose(opened)
            too_big = max(picture.size) > SENT_SIDE or path.stat().st_size > SENT_BYTES
            if opened.format in ("PNG", "JPEG") and not too_big:
                return path.read_bytes(), f"image/{opened.format.lower()}", False
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise GlasshoundError("attach.bad_image", path=path, cause=error) from error
    picture = picture.convert("RGBA")
    picture.thumbnail((SENT_SIDE, SENT_SIDE))
    if len(png := _encoded(picture, "PNG")) <= SENT_BYTES:
        return png, "image/png", too_big
    on_white = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
    return _encoded(on_white.convert("RGB"), "JPEG"), "image/jpeg", True


def _encoded(picture: Image.Image, kind: str) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, kind)
    return buffer.getvalue()
