"""Combines what a call's device event, label and operator state into one `Kind`."""

from typing import NamedTuple

from msgspec.structs import replace

from tracemend.formats import collectives, device_names
from tracemend.model.calls import POINT_TO_POINT, RECV, SEND, Group, Kind
lazy from tracemend.formats.communication_names import classify_kernel


class CallEvent(NamedTuple):
    name: str
    args: collectives.Args


def describe_call(
    device_event: CallEvent | None,
    label: CallEvent | None,
    operator: CallEvent | None,
    has_copy_category: bool,
    declared_groups: list[Group],
) -> Kind:
    """Return the Kind of a call. `device_event` is None for gloo, and `operator` is the innermost
    collective operator around the launch, or the `c10d::` operator of a gloo send or receive."""
    parameters = operator if operator and operator.name == collectives.OPERATOR else None
    events = [event for event in (parameters, label, device_event) if event]
    args = {key: value for event in events for key, value in event.args.items()}
    label_name = label.name if label else None
    if device_event is None:
        kind = collectives.kind(None, label_name, args, declared_groups)
        stated = operator and collectives.parse_peer_and_tag(operator.args)
        if stated and kind.operation in (SEND, RECV) and kind.peer is None:
            return replace(kind, peer=stated[0], peer_is_local=True, tag=stated[1])
        return kind

    kernel = None if has_copy_category else classify_kernel(device_event.name)
    kind = collectives.kind("", label_name, args, declared_groups)
    is_backend_call = bool(label or parameters or (operator and operator.name.startswith("c10d::")))
    is_custom = not is_backend_call and not (kernel and kernel.is_nccl)
    operator_name = operator.name if operator and not parameters else ""
    operator_operation = collectives.parse_operation(operator_name.rpartition("::")[2])
    operation = kind.operation or (kernel and kernel.operation) or operator_operation
    if is_custom and operation in POINT_TO_POINT:
        operation = None  # a one-sided transfer has no counterpart on the other rank

    if kernel and kernel.operation == "barrier" and kind.operation not in (None, "barrier"):
        return Kind("barrier", on_gpu=True, group=kind.group, custom=True)
    if operator and kind.size is None and operation and operation == operator_operation:
        size = collectives.parse_symmetric_input_size(operator.name, operator.args)
        kind = replace(kind, size=size, one_share=operation == "all_gather")
    is_copy = has_copy_category or device_event.name.startswith(device_names.COPY_PREFIXES)
    is_matchable = kernel.synchronizes if kernel else is_backend_call and not is_copy
    return replace(kind, operation=operation, custom=is_custom, matchable=is_matchable)
