"""Creates an HTTP client, and explains a bad proxy or certificate setting."""

import os
import ssl
from typing import Any

import httpx2

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import expand_user


def http_client(scheme: str, ca_certs_path: str = "", **options: Any) -> httpx2.AsyncClient:
    # Plain HTTP never uses its SSL context, so it skips the slow loading of certificates.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if scheme == "http" else _ssl_context(ca_certs_path)
    try:
        return httpx2.AsyncClient(verify=context, **options)
    except (ValueError, ImportError, httpx2.InvalidURL) as error:  # its text may hold the proxy's password
        raise GlasshoundError("models.bad_proxy") from error


def _ssl_context(custom: str) -> ssl.SSLContext:
    try:
        if not custom:
            return httpx2.create_ssl_context()
        path = expand_user(custom)
        return ssl.create_default_context(capath=path) if path.is_dir() else ssl.create_default_context(cafile=path)
    except OSError as error:
        setting, named = ("ca_certs_path", custom) if custom else ("SSL_CERT_FILE", os.environ.get("SSL_CERT_FILE"))
        raise GlasshoundError("models.bad_ca", setting=setting, path=named, cause=error.strerror) from error
