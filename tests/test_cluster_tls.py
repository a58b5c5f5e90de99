"""The SLURM recipe of docs/cluster.md, with a local `sbatch` and all addresses on loopback."""

import json
import os
import re
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
from distributed.security import Security
from support import EXAMPLE, ROOT, cli

import tracemend
from tracemend import TracemendError
from tracemend.store import cluster

SLURM_COMMANDS = {
    "sbatch": 'script=$(sed "s/^[^#].*distributed.cli/exec &/" "$1")\n'
    'bash -c "$script" >/dev/null 2>&1 </dev/null &\n'
    'echo "Submitted batch job $!"',
    "scancel": 'kill "$1" 2>/dev/null || true',
}


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    """Run the recipe with one worker, and yield the Dask configuration and address it prints."""
    home = tmp_path_factory.mktemp("home")
    for name, script in SLURM_COMMANDS.items():
        (home / name).write_text(f"#!/bin/sh\n{script}\n")
        (home / name).chmod(0o700)
    [code] = re.findall(r"```py\n(.*?)```", (ROOT / "docs" / "cluster.md").read_text(), re.DOTALL)
    environment = os.environ | {
        "HOME": str(home),
        "PATH": f"{home}{os.pathsep}{os.environ['PATH']}",
        "DASK_JOBQUEUE__SLURM__INTERFACE": "lo",
    }
    with subprocess.Popen(
        [sys.executable, "-u", "-c", re.sub(r"\b(cores|processes|jobs)=\d+", r"\1=1", code)],
        env=environment,
        cwd=home,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            setting, *_, address = process.stdout.readline().split()
            yield Path(setting.removeprefix("DASK_CONFIG=")), address
        finally:
            process.communicate("\n", timeout=60)
    assert not list(home.glob(".dask-keys-*"))


def test_command_connects_with_printed_configuration(recipe):
    config_path, address = recipe
    assert address.startswith("tls://127.0.0.1:")
    assert config_path.parent.stat().st_mode & 0o077 == 0
    environment = os.environ | {"DASK_CONFIG": str(config_path)}
    result = cli("check", EXAMPLE, "--json", "--cluster", address, env=environment)
    assert result.stdout, result.stderr
    assert [file["events"] for file in json.loads(result.stdout)["files"]] == [
        file.events for file in tracemend.check(EXAMPLE).files
    ]


def test_scheduler_refuses_clients_without_its_key(recipe, monkeypatch):
    config_path, address = recipe
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.5)
    with pytest.raises(TracemendError, match="set DASK_CONFIG"):
        tracemend.check(EXAMPLE, cluster=address)
    with pytest.raises(TracemendError, match="starts with tls://"):
        tracemend.check(EXAMPLE, cluster=address.replace("tls://", "tcp://"))
    other_key = Security.temporary()
    tls = json.loads(config_path.read_text())["distributed"]["comm"]["tls"]
    other_key.tls_ca_file = tls["ca-file"]  # the client trusts the scheduler, but not the reverse
    context = other_key.get_connection_args("client")["ssl_context"]
    with (
        socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])), 30) as connection,
        pytest.raises((ssl.SSLError, ConnectionError)),
        context.wrap_socket(connection) as tls_connection,
    ):
        tls_connection.recv(1)  # an accepted client would get Dask's handshake
