"""The page as one file, with the answers that it will ask for."""

import base64
import posixpath
import re
import secrets
from concurrent.futures import Future
from pathlib import Path
from types import ModuleType

from isal import igzip
from msgspec import json, structs

from tracemend.export.timeline import Written, write_document
from tracemend.viewer import files
from tracemend.viewer.timeline.budget import within_budget
from tracemend.viewer.viewed import Viewed
from tracemend.viewer.views import MODULES

_IMPORT = re.compile(r'((?:\bfrom|\bimport) ?\(?")(\.\.?/[^"]+)')


def write_page(viewed: Viewed, path: Path, view: str, force: bool) -> Written:
    """`view` is the one that the page opens with."""
    work = viewed.work

    def pack(module: ModuleType) -> dict[str, Future[tuple[bool, str]]]:
        return {key: work.pool.submit(_packed, a) for key, a in module.embedded(viewed).items()}

    packing = work.per_file(pack, MODULES, min(work.threads, 2) if viewed.fits else 1)
    answers = {key: each.result() for own in packing for key, each in own.items()}
    imports = {f"page/{name}": _module(name, text) for name, text in files.scripts().items()}
    nonce = secrets.token_hex(16)
    head = f"""<meta http-equiv="Content-Security-Policy"
  content="{files.POLICY}; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'">
<style nonce="{nonce}">{files.styles()}</style>
<script type="application/json" id="embedded">{_json({"view": view, "answers": answers})}</script>
<script type="importmap" nonce="{nonce}">{_json({"imports": imports})}</script>
<script type="module" nonce="{nonce}">import "page/main.js";</script>"""
    text, kept = files.document(head).encode(), viewed.once(within_budget)
    written = write_document(viewed.run, kept.run, path, text, force, work)
    return structs.replace(written, left_out=kept.left_out)


def _packed(answer: object) -> tuple[bool, str]:
    """Whether it is bytes rather than JSON, and those as gzip in Base64."""
    body = answer if isinstance(answer, bytes) else json.encode(answer)
    return isinstance(answer, bytes), base64.b64encode(igzip.compress(body, 3)).decode()


def _module(name: str, text: str) -> str:
    """As a URL. Paths cannot be relative to such a one, so they become names of the import map."""
    folder = posixpath.dirname(f"page/{name}")
    text = _IMPORT.sub(lambda found: found[1] + posixpath.normpath(f"{folder}/{found[2]}"), text)
    return f"data:text/javascript;base64,{base64.b64encode(text.encode()).decode()}"


def _json(data: object) -> str:
    return json.encode(data).decode().replace("<", r"\u003c")
