"""Objects behind URLs, through fsspec. No message repeats a library's text, which may hold a
signed URL, except that of an object store, whose URLs hold no secret."""

import errno
import os
import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from functools import partial
from pathlib import Path
from typing import Any

lazy import aiohttp
lazy import fsspec  # type: ignore[import-untyped]

from tracemend.model.errors import CacheError, TracemendError, UnreadableError
from tracemend.store.cache import Session, changed
from tracemend.store.discovery import Input, is_passed_over, natural_order
lazy from tracemend.store.http_retry import retry_request
lazy from tracemend.store.index_pages import quote_url, walk_index_pages

REQUESTS_AT_ONCE = 16
_EXTRAS = {"s3": "s3", "gs": "gs", "http": "http", "https": "http"}
_LOG_IN = {
    "s3": "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. For a public bucket, "
    "set FSSPEC_S3_ANON=true.",
    "gs": "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS.",
    "http": "Check the password in the URL, or get a new signed URL.",
}
_SETTLED_SECONDS = 60  # a date counts whole seconds, on another machine's clock
_COPY = "object"


def shown(url: str) -> str:
    """Without a password or a signature. In an object store's URL, a lone `?` is a glob."""
    url = re.sub(r"(?<=://)[^/?#]*@|(?<=://)[^/?#]*:(?![0-9]+[/?#]).*@", "", url, count=1)
    return re.sub(r"[?#].*" if is_web(url) else r"\?[^/]*=.*", "", url, flags=re.DOTALL)


def is_web(url: str) -> bool:
    return url.startswith("http")


@contextmanager
def storage(url: str, writing: bool = False) -> Iterator[Any]:
    """The URL's file system. Whatever fails in the block becomes one clear error."""
    name, scheme = shown(url), url.partition(":")[0]
    if not (extra := _EXTRAS.get(scheme)):
        raise TracemendError(f"{name}: {scheme}:// is not supported. Use s3://, gs:// or https://.")
    if name != url and not is_web(url):
        raise TracemendError(f"{name}: leave credentials out of the URL. {_LOG_IN[extra]}")
    try:
        yield fsspec.filesystem(scheme, use_listings_cache=False, **_options(url))
    except ImportError:
        raise TracemendError(
            f"{name}: {scheme}:// needs an extra. In the checkout, run: pip install '.[{extra}]'"
        ) from None
    except TracemendError:
        raise
    except Exception as error:  # each store's library has errors of its own
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise CacheError(error) from None
        reason, remedy = _explanation(error, extra)
        if writing:
            raise TracemendError(f"cannot write {name}: {reason}. {remedy}") from None
        raise UnreadableError(name, reason, remedy) from None


def _options(url: str) -> dict[str, Any]:
    if not is_web(url):
        return {}
    timeout = aiohttp.ClientTimeout(sock_connect=30, sock_read=120)
    client_options = {"timeout": timeout, "trust_env": True, "middlewares": (retry_request,)}
    return {"encoded": True, "retries": 0, "client_kwargs": client_options}


def _explanation(error: BaseException, extra: str) -> tuple[str, str]:
    if extra == "http" and error.__cause__ and isinstance(error, FileNotFoundError):
        error = error.__cause__  # fsspec calls any failure "not found"
    kind = type(error).__name__
    status = getattr(error, "status" if extra == "http" else "code", None)
    if "Credential" in kind or kind == "ProfileNotFound":
        return "no usable credentials were found", _LOG_IN[extra]
    if isinstance(error, PermissionError) or status in (401, 403):
        return "access is denied", _LOG_IN[extra]
    if isinstance(error, FileNotFoundError) or status == 404:
        return "no such object, folder or bucket", "Check the URL."
    detail = f"HTTP {status}" if status else kind if extra == "http" else str(error) or kind
    return f"the request failed ({detail})", "Check the URL and the network, and try again."


@dataclass(frozen=True)
class Object(Input):
    """`version` changes whenever the object does. It is random where the server does not tell."""

    url: str = field(default="", repr=False)
    listing_error: UnreadableError | None = None  # of a directory whose index page failed

    @property
    def source(self) -> object:
        return self.url, self.version

    def check_unchanged(self) -> None:
        """Its copy is of this version."""

    def local(self, cache: Session) -> Path:
        if error := self.listing_error:
            raise UnreadableError(self, error.reason, error.remedy)
        return cache.get_copy(self.source, self._download, _COPY)

    def head(self, cache: Session, size: int) -> bytes:
        if cache.has_files(self.source):
            return super().head(cache, size)
        stream = {"block_size": 0} if is_web(self.url) else {"cache_type": "none"}
        with storage(self.url) as store, store.open(self.url, **stream) as file:
            head = b""
            while len(head) < size and (more := file.read(size - len(head))):
                head += more
            return head

    def _download(self, folder: Path) -> None:
        with storage(self.url) as store:
            store.get_file(self.url, str(folder / _COPY))
            if isinstance(self.version, tuple) and _version(store.info(self.url)) != self.version:
                raise changed(self)
            if (folder / _COPY).stat().st_size < self.size:  # a body without a length may end early
                raise UnreadableError(self, "its download was cut off", "Try again.")


def find_objects(url: str) -> tuple[list[Input], list[Input]]:
    """Those that the URL names or matches, and those in the folders that it names or matches."""
    if is_web(url):
        url = quote_url(url.partition("#")[0])
    with storage(url) as store:
        named, inside = (_on_the_web if is_web(url) else _in_a_bucket)(store, url)
    return _objects(named), _objects(inside)


type _Listing = dict[str, dict[str, Any]]


def _in_a_bucket(store: Any, url: str) -> tuple[_Listing, _Listing]:
    is_glob = re.search(r"[*?\[]", url) and not store.exists(url)
    matches = store.glob(url, detail=True) if is_glob else {url: store.info(url)}
    if not matches:
        raise FileNotFoundError
    named, inside, scheme = {}, {}, url.partition(":")[0]
    for info in matches.values():
        if info["type"] == "file" and not info["name"].endswith("/"):
            if not is_glob or not Path(info["name"]).name.startswith("."):
                named[f"{scheme}://{info['name']}"] = info
        elif not is_glob or not Path(info["name"]).name.startswith("."):
            for key, each in store.find(info["name"], detail=True).items():
                if not key.endswith("/") and not is_passed_over(key[len(info["name"]) :]):
                    inside[f"{scheme}://{key}"] = each
    return named, inside


def _on_the_web(store: Any, url: str) -> tuple[_Listing, _Listing]:
    """A folder ends in a slash, and is known by the links on its index page."""
    path = url.partition("://")[2].partition("/")[2]
    if "?" in url or ("*" not in path and path and not path.endswith("/")):
        return {url: store.info(url)}, {}
    root = url[: url.partition("*")[0].rindex("/") + 1] if path else url.rstrip("/") + "/"

    def fetch_page(page_url: str) -> bytes:
        with storage(page_url):
            return bytes(store.cat_file(page_url))

    links = list(walk_index_pages(root, url[len(root) :], fetch_page))
    named: _Listing = {}
    inside: _Listing = {link: {"listing_error": error} for link, _, error in links if error}
    files = {link: named if is_match else inside for link, is_match, error in links if not error}
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        for link, info in zip(files, pool.map(partial(_facts, store), files), strict=True):
            files[link][link] = info
    return named, inside


def _facts(store: Any, link: str) -> dict[str, Any]:
    try:
        return dict(store.info(link))
    except FileNotFoundError:
        return {}  # reading it fails, which gets it reported


def _objects(listing: _Listing) -> list[Input]:
    return [
        Object(
            shown(url),
            info.get("size") or 0,
            _version(info) or os.urandom(16),
            Path(),
            url,
            info.get("listing_error"),
        )
        for url, info in sorted(listing.items(), key=lambda each: natural_order(each[0]))
    ]


def _version(info: dict[str, Any]) -> tuple[object, ...] | None:
    tag = str(info.get("generation") or info.get("ETag") or "")
    if tag and not tag.startswith("W/"):
        return tag.strip('"'), info.get("size")
    try:
        written = parsedate_to_datetime(info["Last-Modified"]).timestamp()
    except KeyError, ValueError:
        return None
    return (written, info.get("size")) if time.time() - written > _SETTLED_SECONDS else None
