"""Signed URLs, for what a browser fetches without our token: images, audio, video and downloads."""

import hmac
import secrets

_KEY = secrets.token_bytes(32)


def signature_of(path: str) -> str:
    return hmac.new(_KEY, path.encode(errors="replace"), "sha256").hexdigest()[:32]


def signed(path: str) -> str:
    """Return a URL that lets its holder read this path, and nothing else, until the server exits."""
    return f"{path}?signature={signature_of(path)}"
