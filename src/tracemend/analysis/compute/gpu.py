"""How each GPU's time divides into compute, exposed communication, exposed copies and idleness."""

from tracemend.analysis.answer import Row
from tracemend.analysis.compute.activity import Device, devices
from tracemend.analysis.compute.section import Found, device_section, rank_by_rank
from tracemend.analysis.compute.tally import percent
from tracemend.analysis.gaps import Need
from tracemend.query.trace import RankTrace


def breakdowns(trace: RankTrace) -> list[Row]:
    """One for each device. Get them through `trace.once`."""
    return [_breakdown(device) for device in trace.once(devices)]


def _breakdown(device: Device) -> Row:
    kernels, comm, copies, fills = device.kinds
    total, busy, compute = device.recorded.length, device.busy.length, kernels | fills
    with_comm, any_kernel = (compute | comm).length, (kernels | comm).length
    return {
        "device": device.number,
        "total_ns": total,
        "compute_ns": compute.length,
        "exposed_comm_ns": with_comm - compute.length,
        "exposed_memcpy_ns": busy - with_comm,
        "idle_ns": total - busy,
        "overlap_pct": percent(kernels.length + comm.length - any_kernel, comm.length),
        "utilisation_pct": percent(any_kernel, total),
        "busy_ns": busy,
        "comm_ns": comm.length,
        "memcpy_ns": copies.length,
        "kernel_ns": kernels.length,
    }


def _look(trace: RankTrace) -> Found[list[Row]]:
    return Found(trace.once(breakdowns))


GPU = device_section("gpu", "GPU time", Need.DEVICE, _look, rank_by_rank)
