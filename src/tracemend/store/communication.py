"""Decides which kernels and copies are communication. Every figure and table uses this result."""

from typing import NamedTuple

import numpy as np

from tracemend.formats import collectives, device_names, kineto_names
from tracemend.scan.columns import Array
from tracemend.scan.labels import Labels
from tracemend.store.timeline import Timeline
lazy from tracemend.formats import communication_names
lazy from tracemend.formats.communication_names import AncestorRole

_MAX_ANCESTOR_COUNT = 8
_MAX_PRECLASSIFIED_NAME_COUNT = 512  # with more, only the names of the ancestors are classified


class Communication(NamedTuple):
    """An entry per device event that is communication. Each array holds rows, or -1 for none."""

    rows: Array
    launch: Array
    operator: Array  # the innermost collective operator around the launch
    main: Array  # the event that stands for the collective; an auxiliary event names another row


def find_communication(timeline: Timeline) -> Communication:
    """Return the device events that are communication by name, or by what launches them."""
    events, columns = timeline.events, timeline.rows
    rows = np.flatnonzero(timeline.in_cats(device_names.WORK_CATS - device_names.FILL_CATS))
    if not len(rows := rows[timeline.is_slice[rows]]):
        return Communication(rows, rows, rows, rows)
    launch_of = np.full(len(columns), -1, np.int32)
    for device_rows, launch_rows in timeline.launches:
        launch_of[device_rows] = launch_rows
    launch = launch_of[rows].astype(np.int64)

    names, name = events.names.only(columns.name[rows])
    is_copy = events.in_cats(device_names.COPY_CATS)[columns.cat[rows]]
    is_copy |= device_names.copies_among(names).take(name)
    is_recognized = communication_names.find_communication_kernels(names)
    by_name = is_recognized.take(name) & ~is_copy
    is_nccl = names.passing(_is_nccl_kernel, is_recognized).take(name) & ~is_copy
    operator, scope = _find_collective_ancestors(timeline, np.where(is_nccl, -1, launch), is_copy)
    if scope.max() < 0:  # then no event can be auxiliary to an NCCL kernel
        return Communication(rows[by_name], launch[by_name], operator[by_name], rows[by_name])
    operator[is_nccl], scope[is_nccl] = _find_collective_ancestors(
        timeline, launch[is_nccl], is_copy[is_nccl]
    )

    selected = np.flatnonzero(by_name | (scope >= 0))
    is_excluded = names.passes(_is_never_communication, name[selected])
    selected = selected[by_name[selected] | ~is_excluded]
    priority = _rate_as_main_event(names, name[selected], by_name[selected], is_copy[selected])
    rows = rows[selected]
    main = _choose_main_events(rows, scope[selected], priority, columns.dur[rows])
    return Communication(rows, launch[selected], operator[selected], main)


def _is_nccl_kernel(name: str) -> bool:
    kernel = communication_names.classify_kernel(name)
    return kernel is not None and kernel.is_nccl


def _is_never_communication(name: str) -> bool:
    return name.startswith(device_names.FILL_PREFIX) or communication_names.is_compute_kernel(name)


def _find_collective_ancestors(
    timeline: Timeline, launch: Array, is_copy: Array
) -> tuple[Array, Array]:
    """Return the innermost collective operator and the outermost collective operator or label
    around each `launch`, or -1.

    The search stops at any other operator, so `aten::mm` stays compute under a wide label. Only
    torch's own collectives reach a copy through `aten::copy_`: in a library's Python wrapper such a
    copy is local staging.
    """
    events, columns = timeline.events, timeline.rows
    is_operator_category = events.in_cats(kineto_names.OPERATOR_CATS)
    # gloo stages GPU tensors through host memory within `c10d::` operators; its label is the call.
    has_gloo = events.names.starting(collectives.GLOO_LABEL).any()
    operator, scope = np.full((2, len(launch)), -1)
    in_copy_operator = np.zeros(len(launch), bool)
    has_few_names = len(events.names) <= _MAX_PRECLASSIFIED_NAME_COUNT
    roles = communication_names.classify_ancestors(events.names) if has_few_names else None
    active = np.flatnonzero(launch >= 0)
    ancestor = launch[active]
    for _ in range(_MAX_ANCESTOR_COUNT):
        ancestor = timeline.derived.parent[ancestor]
        active, ancestor = active[ancestor >= 0], ancestor[ancestor >= 0]
        if not len(active):
            break
        if roles is None:
            names, name = events.names.only(columns.name[ancestor])
            role = communication_names.classify_ancestors(names).take(name)
        else:
            role = roles.take(columns.name[ancestor])
        is_operator = is_operator_category[columns.cat[ancestor]]
        relevant = (
            ~is_operator | (role > AncestorRole.COPY_OPERATOR) | ((role > 0) & is_copy[active])
        )
        active, ancestor, role, is_operator = (
            column[relevant] for column in (active, ancestor, role, is_operator)
        )
        if not len(active):
            break
        is_scope = (role == AncestorRole.BACKEND_LABEL) | (role == AncestorRole.TORCH_COLLECTIVE)
        has_scope = scope[active] >= 0
        is_scope |= (role == AncestorRole.PROCESS_GROUP_OPERATOR) & (has_scope | (not has_gloo))
        is_scope |= (
            (role == AncestorRole.LIBRARY_COLLECTIVE)
            & is_operator
            & (has_scope | ~in_copy_operator[active])
        )
        scope[active[is_scope]] = ancestor[is_scope]
        is_innermost = is_scope & (role != AncestorRole.BACKEND_LABEL) & (operator[active] < 0)
        operator[active[is_innermost]] = ancestor[is_innermost]
        is_copying = (role == AncestorRole.COPY_OPERATOR) & is_copy[active]
        in_copy_operator[active[is_copying]] = True
        continues = is_scope | is_copying | ~is_operator
        active, ancestor = active[continues], ancestor[continues]
    return operator, scope


_BARRIER, _COPY, _HELPER_KERNEL, _COLLECTIVE_KERNEL = range(4)


def _rate_as_main_event(names: Labels, name: Array, by_name: Array, is_copy: Array) -> Array:
    """Return each event's priority as the main event of the operator that launched it."""

    def is_barrier(kernel_name: str) -> bool:
        kernel = communication_names.classify_kernel(kernel_name)
        return kernel is not None and kernel.operation == "barrier"

    def is_collective(kernel_name: str) -> bool:
        kernel = communication_names.classify_kernel(kernel_name)
        return kernel is not None and (kernel.is_nccl or kernel.operation is not None)

    priority = np.where(is_copy, _COPY, _HELPER_KERNEL)
    priority[by_name & names.passes(is_collective, name)] = _COLLECTIVE_KERNEL
    priority[by_name & names.passes(is_barrier, name)] = _BARRIER
    return priority


def _choose_main_events(rows: Array, scope: Array, priority: Array, duration: Array) -> Array:
    """Collective and barrier kernels are calls of their own. The other events of a `scope` belong
    to its event with the highest `priority`, and among those the longest."""
    is_dependent = (scope >= 0) & ((priority == _COPY) | (priority == _HELPER_KERNEL))
    if not is_dependent.any():
        return rows
    order = np.lexsort((duration, priority, scope))
    last_of_scope = scope[order].searchsorted(scope, "right") - 1
    return np.where(is_dependent, rows[order[last_of_scope]], rows)
