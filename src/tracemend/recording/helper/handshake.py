"""Measures this host's clock against the master's, over UDP.

The port has the number of the job's own TCP port, so there is nothing to discover or configure.
Every helper tries to listen there, which only one on the master's host can.
"""

import ipaddress
import os
import random
import socket
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from tracemend.formats.recording import Handshake
from tracemend.model.units import MICROSECOND
from tracemend.recording.identity import CLOCK_VARIABLE, Identity

_PACKET = struct.Struct("!4s8sq64s")  # kind, token, time, clock id, in both directions
_ASK, _ANSWER, _BYE = b"tm1?", b"tm1=", b"tm1."
_BURST, _MOST_BURSTS = 16, 12
_MAX_CLIENTS = 65_536
_GOOD = 40 * MICROSECOND
_FIRST_PATIENCE, _PATIENCE, _LEAST_PATIENCE, _LINGER = 3.0, 1.0, 0.05, 5.0


class Handshaker:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn, self._warned = warn, False
        self._results: list[Handshake] = []
        self._socket: socket.socket | None = None
        self._address: Any = None
        self._serving, self._patience = False, _FIRST_PATIENCE
        self._until = 0.0  # before which others may yet come for the first time
        self._clients: set[object] = set()
        self._clock_id = ""

    def serve(self, identity: Identity) -> None:
        """Answers the others from now on, if this is the master's host and nobody does yet."""
        if self._serving or identity.one_host or not identity.master:
            return
        with suppress(OSError, UnicodeError):
            if not self._socket:
                found = socket.getaddrinfo(*identity.master, type=socket.SOCK_DGRAM)
                family, *_, self._address = min(found, key=lambda each: each[0])
                self._socket = socket.socket(family, socket.SOCK_DGRAM)
            server = socket.socket(self._socket.family, socket.SOCK_DGRAM)
            try:
                server.bind(_own_address(identity.master[0], self._address))
            except OSError:
                server.close()
                raise
            self._serving, self._until = True, time.monotonic() + _FIRST_PATIENCE
            self._clock_id = _derive_clock_id(identity.host)
            threading.Thread(target=self._answer, args=[server], daemon=True).start()

    def shake(self, identity: Identity) -> None:
        if identity.one_host:
            return
        if self._serving:
            self._results.append(Handshake(time.time_ns(), 0, 0, self._clock_id))
        elif self._socket and (best := self._measure(self._socket)):
            self._results.append(best)
            self._patience = _PATIENCE
        elif self._patience == _FIRST_PATIENCE and not identity.master:
            self._patience = _PATIENCE  # torch.distributed may yet name the master
        else:
            self._patience = _LEAST_PATIENCE
            if not self._warned:
                self._warn(_failure(identity))
            self._warned = True

    def take(self) -> list[Handshake]:
        """Those since the last window, and the one that ended it."""
        taken, self._results = self._results, self._results[-1:]
        return taken

    def leave(self) -> None:
        """Ranks that end a little later still get their last handshake."""
        with suppress(OSError):
            if self._socket:
                self._socket.sendto(_PACKET.pack(_BYE, b"", 0, b""), self._address)
        deadline = time.monotonic() + _LINGER
        while time.monotonic() < (deadline if self._clients else self._until):
            time.sleep(0.01)

    def _answer(self, server: socket.socket) -> None:
        clock_id = self._clock_id.encode()
        while True:
            with suppress(OSError, struct.error):
                packet, client = server.recvfrom(_PACKET.size + 1)
                now = time.time_ns()
                kind, token, _, _ = _PACKET.unpack(packet)
                if kind == _ASK:
                    server.sendto(_PACKET.pack(_ANSWER, token, now, clock_id), client)
                    if len(self._clients) < _MAX_CLIENTS:
                        self._clients.add(client)
                elif kind == _BYE:
                    self._clients.discard(client)

    def _measure(self, link: socket.socket) -> Handshake | None:
        """The quickest round trip has the least room for error."""
        deadline, found = time.monotonic() + self._patience, list[Handshake]()
        for _ in range(_MOST_BURSTS):
            wanted = len(found) + _BURST
            while len(found) < wanted and time.monotonic() < deadline:
                if trip := self._round_trip(link):
                    found.append(trip)
            if len(found) < wanted or min(each.error_ns for each in found) <= _GOOD:
                break
            time.sleep(0.01)  # for a quieter moment
        return min(found, key=lambda each: each.error_ns, default=None)

    def _round_trip(self, link: socket.socket) -> Handshake | None:
        token = os.urandom(8)
        packet, deadline = _PACKET.pack(_ASK, token, 0, b""), time.monotonic() + 0.1
        link.settimeout(0.1)
        try:
            sent = time.time_ns()
            link.sendto(packet, self._address)
            while time.monotonic() < deadline:
                answer = link.recv(_PACKET.size + 1)
                received = time.time_ns()
                if len(answer) == _PACKET.size and answer.startswith(_ANSWER + token):
                    _, _, theirs, clock_id = _PACKET.unpack(answer)
                    middle, name = (
                        (sent + received) // 2,
                        clock_id.rstrip(b"\0").decode(errors="replace"),
                    )
                    return Handshake(middle, theirs - middle, abs(received - middle), name)
        except OSError:
            time.sleep(0.01)
        return None


def _derive_clock_id(host: str) -> str:
    """Return an id that all publishers on `host` share until it reboots. The kernel's random boot
    id is the key of the hash, so a client cannot test a guessed host name against it."""
    try:
        key = Path("/proc/sys/kernel/random/boot_id").read_bytes()
    except OSError:
        key = b""
    # The seed goes through SHA-512. `hashlib` would load OpenSSL, at 5 MB for each rank.
    return random.Random((key or os.urandom(16)) + os.fsencode(host)).randbytes(8).hex()


def _own_address(name: str, address: Any) -> Any:
    """Debian resolves a host's own name to 127.0.1.1, where other hosts cannot reach it."""
    meant = name == address[0] or name.lower().partition(".")[0] == "localhost"
    hidden = not meant and ipaddress.ip_address(address[0]).is_loopback
    return ("", address[1]) if hidden else address


def _failure(identity: Identity) -> str:
    if identity.master:
        cause = "nobody answers at {}, UDP port {}".format(*identity.master)
    else:
        cause = f"the master is unknown. Set {CLOCK_VARIABLE} to HOST:PORT of rank 0"
    return f"rank {identity.rank} has no clock handshake: {cause}. Its collectives will serve."
