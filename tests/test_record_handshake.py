"""What the clock handshake discloses, and how it is disabled."""

import json
import os
import socket
import struct
import sys
import time

import pytest
from recorded import Job, free_port, traces
from support import cli, load

from tracemend.recording.helper.handshake import Handshaker
from tracemend.recording.identity import Identity

PACKET = struct.Struct("!4s8sq64s")


def start_server(host):
    identity = Identity(0, 2, host, ("127.0.0.1", free_port()), one_host=False)
    server = Handshaker(pytest.fail)
    server.serve(identity)
    return server, identity


def request_time(address, invalid_packets=()):
    with socket.socket(type=socket.SOCK_DGRAM) as client:
        client.settimeout(30)
        for packet in (*invalid_packets, PACKET.pack(b"tm1?", b"12345678", 0, b"")):
            client.sendto(packet, address)
        return client.recv(4096)


def test_the_reply_has_the_time_and_an_opaque_clock_id():
    _, identity = start_server("secret-host")
    start_ns = time.time_ns()
    reply = request_time(identity.master, [b"", b"tm1?", os.urandom(2000)])
    _, token, server_ns, clock_id = PACKET.unpack(reply)
    assert token == b"12345678" and start_ns <= server_ns <= time.time_ns()
    assert b"secret" not in reply and len(bytes.fromhex(clock_id.rstrip(b"\0").decode())) == 8


def test_ranks_store_one_clock_id_for_each_server_host():
    """A restarted job has a new server process on the same clock."""
    clock_ids = []
    for host in ("node0", "node0", "node1"):
        server, identity = start_server(host)
        client = Handshaker(pytest.fail)
        client.serve(identity)  # the port is taken
        server.shake(identity), client.shake(identity)
        [clock_id] = {handshake.server for handshake in server.take() + client.take()}
        clock_ids.append(clock_id)
    assert clock_ids[0] == clock_ids[1] != clock_ids[2]


@pytest.mark.parametrize(
    ("disabled_by", "use_handler"),
    [(None, False), ("script", False), ("script", True), ("command", True)],
)
def test_a_disabled_handshake_opens_no_port(disabled_by, use_handler, tmp_path):
    environment = {"RANK": "0", "WORLD_SIZE": "2", "TRACEMEND_CLOCK": f"127.0.0.1:{free_port()}"}
    options = {"use_handler": use_handler, "disabled_by": disabled_by}
    job = Job("together.probe_clock_port", tmp_path, environment, **options)
    assert job.finish() == bool(disabled_by) and job.warnings == []
    [path] = traces(job.folder)
    assert bool(load(path)["tracemend"]["recording"]["handshakes"]) == (not disabled_by)


@pytest.mark.parametrize(("flags", "expected"), [([], True), (["--no-handshake"], False)])
def test_the_command_passes_its_flag_to_the_job(flags, expected, tmp_path):
    script = "import os; print(os.environ['TRACEMEND_RECORD'])"
    result = cli("record", "-o", tmp_path, *flags, "--", sys.executable, "-c", script)
    assert json.loads(result.stdout)["handshake"] is expected
