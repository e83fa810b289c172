"""The page's files, read and compressed once, off the event loop."""

import asyncio
import hashlib
import mimetypes
from functools import lru_cache
from pathlib import Path

from aiohttp import web

from extender.api import wire
from extender.server.http_bodies import accepts_gzip, respond

PAGE_FOLDER = Path(__file__).with_name("page")


async def serve_file(folder: Path, request: web.Request) -> web.Response:
    name = request.match_info["name"] or "index.html"
    found = await asyncio.to_thread(_find, folder, name, accepts_gzip(request))
    if found is None:
        missing = name == "index.html"
        raise web.HTTPNotFound(text="This build has no page.\n" if missing else "No such file.\n")
    body, content_type, tag = found
    # The bundler puts a hash of its content in the name of everything under assets/.
    lasting = name.startswith("assets/")
    headers = {
        "ETag": tag,
        "Cache-Control": "private, max-age=31536000, immutable" if lasting else "no-cache",
    }
    if tag in request.headers.get("If-None-Match", ""):
        return web.Response(status=304, headers=headers)
    return respond(body, {**headers, "Content-Type": content_type})


def _find(folder: Path, name: str, gzip: bool) -> tuple[wire.Body, str, str] | None:
    # Names are looked up among the files, so a request never becomes a path.
    for path in folder.rglob("*"):
        if path.relative_to(folder).as_posix() == name and path.is_file():
            return _load(path, path.stat().st_mtime_ns, gzip)
    return None


@lru_cache(maxsize=128)
def _load(path: Path, _modified_ns: int, gzip: bool) -> tuple[wire.Body, str, str]:
    body = wire.compress(path.read_bytes(), wire.Format(accepts_gzip=gzip))
    content_type = mimetypes.guess_type(path.name)[0] or "application/octet-stream"
    if content_type.startswith("text/"):
        content_type += "; charset=utf-8"
    return body, content_type, f'"{hashlib.sha256(body.content).hexdigest()[:32]}"'
