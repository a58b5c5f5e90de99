"""Which process of which job this is, from torch.distributed or the launcher's variables."""

import os
import re
import socket
import sys
import time
from dataclasses import dataclass
from typing import Any

_LAUNCHERS = (  # the rank, the job's size, and the ranks on this host
    ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),
    ("SLURM_PROCID", "SLURM_NTASKS", ""),  # last: the others may run inside one of its tasks
    ("PMIX_RANK", "", ""),
)
CLOCK_VARIABLE = "TRACEMEND_CLOCK"


@dataclass(frozen=True)
class Identity:
    rank: int
    world_size: int | None
    host: str
    master: tuple[str, int] | None  # the same for all ranks of a job, and for no other job
    one_host: bool  # whether the job is known to need no clock handshake


def identify() -> Identity:
    stated = ([_number(name) for name in names] for names in _LAUNCHERS)
    rank, size, local = next((each for each in stated if each[0] is not None), (None, None, None))
    master = _address(os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT"))
    if dist := distributed():
        rank, size = dist.get_rank(), dist.get_world_size()
        master = master or _store_address(dist.distributed_c10d._get_default_store())
    host, _, port = os.environ.get(CLOCK_VARIABLE, "").rpartition(":")
    master = _address(host.strip("[]"), port) or master
    one_host = rank is None or size == (local or 1)
    return Identity(rank or 0, size, socket.gethostname(), master, one_host)


def distributed() -> Any:
    """torch.distributed, if this process is in a process group."""
    dist = sys.modules.get("torch.distributed")
    return dist if dist and dist.is_available() and dist.is_initialized() else None


def new_run() -> str:
    """The random part keeps apart processes that agree in all else, as in containers."""
    parts = time.strftime("%Y%m%d-%H%M%S"), os.environ.get("SLURM_JOB_ID"), os.urandom(4).hex()
    return plain("-".join(filter(None, parts)))


def plain(text: str) -> str:
    """Fit for a file's name."""
    return re.sub(r"[^A-Za-z0-9]+", "-", text)[:64]


def _number(name: str) -> int | None:
    text = os.environ.get(name, "")
    return int(text) if re.fullmatch("[0-9]{1,9}", text) else None


def _address(host: str | None, port: object) -> tuple[str, int] | None:
    number = int(str(port)) if re.fullmatch("[0-9]{1,5}", str(port)) else 0
    return (host, number) if host and 0 < number < 65536 else None


def _store_address(store: Any) -> tuple[str, int] | None:
    """Where `init_method` named the master. This reads attributes, and sends nothing."""
    while hasattr(store, "underlying_store"):
        store = store.underlying_store
    return _address(getattr(store, "host", None), getattr(store, "port", None))
