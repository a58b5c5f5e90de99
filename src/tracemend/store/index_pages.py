"""Lists a directory on a web server by following the links of its index pages."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from html.parser import HTMLParser
from pathlib import PurePosixPath
from urllib.parse import quote, unquote, urljoin, urlsplit

from tracemend.model.errors import UnreadableError
from tracemend.store.discovery import is_passed_over

MAX_DEPTH = 32
_BARE_URL = re.compile(r"https?://[^\s<>\"']+")


class _LinkParser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.links: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a":
            self.links += [value.strip() for key, value in attrs if key == "href" and value]

    def handle_data(self, data: str) -> None:
        self.links += _BARE_URL.findall(data)


def quote_url(url: str) -> str:
    """Escape what a URL may not contain, and leave existing escapes as they are."""
    return quote(url, safe="%/:?&=@+,;!$'()*[]")


def parse_links(page: bytes, directory_url: str) -> list[str]:
    """Return the page's links that lead below `directory_url`, as paths relative to it."""
    parser = _LinkParser()
    parser.feed(page.decode(errors="replace"))
    parser.close()
    base = urlsplit(directory_url)
    base_segments = [unquote(segment) for segment in base.path.split("/")[:-1]]
    paths: dict[str, str] = {}
    for link in parser.links:
        with suppress(ValueError):  # a malformed host or port
            target = urlsplit(urljoin(directory_url, link))
            segments = target.path.split("/")
            path = quote_url("/".join(segments[len(base_segments) :]))
            if (
                (target.scheme, target.hostname, target.port)
                == (base.scheme, base.hostname, base.port)
                and list(map(unquote, segments[: len(base_segments)])) == base_segments
                and path.strip("/")
                and not target.query
                and not is_passed_over(unquote(path))
            ):
                paths.setdefault(unquote(path), path)
    return list(paths.values())


def walk_index_pages(
    root_url: str, pattern: str, fetch_page: Callable[[str], bytes]
) -> Iterator[tuple[str, bool, UnreadableError | None]]:
    """Yield the files below `root_url` that match the glob `pattern`, or lie in a directory that
    does. An empty `pattern` matches the root.

    Each item is a URL, whether it matches itself, and the error if it is an unlistable directory.
    """
    glob = PurePosixPath(re.sub(r"([?\[])", r"[\1]", unquote(pattern)))
    directories, seen = [""], {""}
    for directory in directories:
        try:
            if directory.count("/") > MAX_DEPTH:
                reason = f"its index pages are nested more than {MAX_DEPTH} deep"
                raise UnreadableError(directory, reason, "Remove the link that leads in a circle.")
            page = fetch_page(root_url + directory)
        except UnreadableError as error:
            if not directory:
                raise
            yield root_url + directory, False, error
            continue
        for link in (directory + name for name in parse_links(page, root_url + directory)):
            if (decoded := unquote(link)) in seen:
                continue
            seen.add(decoded)
            path = PurePosixPath(decoded)
            is_inside = not pattern or any(parent.full_match(glob) for parent in path.parents[:-1])
            if not link.endswith("/"):
                is_match = bool(pattern) and not pattern.endswith("/") and path.full_match(glob)
                if is_match or is_inside:
                    yield root_url + link, is_match, None
            elif is_inside or any(path.full_match(prefix) for prefix in (glob, *glob.parents)):
                directories.append(link)
