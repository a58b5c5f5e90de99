"""Who may ask the server. Other users of the machine can reach its port, and so can any web page
that the user has open."""

import secrets
from collections.abc import Mapping
from urllib.parse import urlsplit

from tracemend.model.errors import TracemendError

_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")


class Guard:
    """The token is a folder of the URL, so the page's relative requests all carry it. A cookie
    would also go to every other port of the host."""

    def __init__(self, proxy: str | None) -> None:
        self.token = secrets.token_hex(16)
        self._proxy_host = None
        if proxy:
            try:
                parts = urlsplit(proxy)
            except ValueError:
                parts = urlsplit("")
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise TracemendError(
                    f"the proxy is {proxy!r}. Give its address, like "
                    "https://hub.example.org/user/me/proxy/{port}/"
                )
            self._proxy_host = parts.netloc.lower()

    def refusal(self, path: str, headers: Mapping[str, str]) -> str | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        name, _, port = host.rpartition(":")
        # Any port will do: a tunnel may have another at its near end.
        if host != self._proxy_host and (name if port.isdecimal() else host) not in _LOOPBACK:
            return "This host name is not allowed. Behind a proxy, start with --proxy."
        own = [
            f"{s}://{each}" for s in ("http", "https") for each in (host, self._proxy_host) if each
        ]
        if origin is not None and origin.lower() not in own:
            return "Requests from other sites are not allowed."
        if self.within(path) is None:
            return "Open the whole URL that was printed: it has a token."
        return None

    def within(self, path: str) -> str | None:
        """What follows the token, with its slash. A proxy may leave its prefix before that."""
        folders = path.split("/")
        for index, folder in enumerate(folders):
            if secrets.compare_digest(folder.encode(errors="replace"), self.token.encode()):
                return "".join(f"/{each}" for each in folders[index + 1 :])
        return None
