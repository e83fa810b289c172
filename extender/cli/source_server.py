"""One call to a running service. The standard library's client starts far sooner than aiohttp."""

import gzip
import http.client
import json
import re
import ssl
from contextlib import closing
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, urlsplit

from extender.errors import BadInput, Unavailable

if TYPE_CHECKING:
    from google.protobuf.message import Message

TIMEOUT_SECONDS = 300
_CALLERS_FAULT = ("invalid_argument", "not_found", "resource_exhausted")


def call_server(
    url: str, method: str, request: "Message", token_file: Path | None, ca_file: Path | None
) -> bytes:
    """Redirects are not followed, so the token goes to `url` alone."""
    parts = _split(url)
    headers = {"Content-Type": "application/proto", "Accept-Encoding": "gzip"}
    if token_file:
        headers["Authorization"] = f"Bearer {_token(token_file, parts)}"
    path = f"{parts.path.rstrip('/')}/extender.v1.ExtenderService/{method}"
    try:
        with closing(_connection(parts, ca_file)) as connection:
            connection.request("POST", path, request.SerializeToString(), headers)
            response = connection.getresponse()
            content = response.read()
    except ssl.SSLCertVerificationError as error:
        raise Unavailable(
            f"{url} is not trusted ({error.verify_message}); see --ca-file"
        ) from error
    except (OSError, http.client.HTTPException) as error:
        raise Unavailable(
            f"{url} did not answer as the service's API does: {error!r:.200}"
        ) from error
    if response.status != 200 or response.getheader("Content-Type") != "application/proto":
        raise _failure(url, response.status, content)
    return gzip.decompress(content) if response.getheader("Content-Encoding") == "gzip" else content


def _split(url: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts
    except ValueError:
        pass
    raise BadInput(f"--server {url!r} is not a URL such as http://127.0.0.1:8651")


def _token(file: Path, parts: SplitResult) -> str:
    from extender.documents import read_text

    if parts.scheme != "https" and not _is_local(parts.hostname or ""):
        raise BadInput("a token is sent only over https, or to this machine")
    token = read_text(file).strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise BadInput(f"{file} must hold one token and nothing else")
    return token


def _is_local(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _connection(parts: SplitResult, ca_file: Path | None) -> http.client.HTTPConnection:
    address = parts.netloc.rpartition("@")[2]
    if parts.scheme == "http":
        if ca_file:
            raise BadInput("--ca-file needs an https URL")
        return http.client.HTTPConnection(address, timeout=TIMEOUT_SECONDS)
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except ssl.SSLError as error:
        raise BadInput(f"{ca_file} holds no PEM certificate") from error
    return http.client.HTTPSConnection(address, timeout=TIMEOUT_SECONDS, context=context)


def _failure(url: str, status: int, content: bytes) -> Exception:
    if status == 401:
        return Unavailable(f"{url} needs a valid token: see --token-file")
    try:
        error = json.loads(content)
        code, message = error["code"], str(error["message"])
    except (ValueError, KeyError, TypeError):
        text = content[:200].decode(errors="replace").strip()
        return Unavailable(f"{url} answered {status} {text!r}; is it the service's API address?")
    return BadInput(message) if code in _CALLERS_FAULT else Unavailable(f"{url}: {message}")
