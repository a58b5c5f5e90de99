"""The numbers of steps whose `ProfilerStep` numbers repeat, as with a new profiler per window."""

from tracemend.model.findings import Finding, finding

_MIN_STRIDE = 100
_MAX_STEP_NUMBER = 2**31 - 1


def compute_step_stride(first_step: int, last_step: int, cycle_count: int) -> int:
    """Return what each of `cycle_count` cycles adds to the numbers of the cycle before.

    It leaves a gap between cycles. It is a power of ten where that fits, so that the recorded
    number stays readable.
    """
    stride: int = max(10 ** len(str(last_step + 1)), _MIN_STRIDE)
    return stride if stride * cycle_count <= _MAX_STEP_NUMBER else last_step - first_step + 2


def describe_repeated_steps(cycle_count: int, stride: int) -> Finding:
    message = (
        f"{cycle_count:,} windows reuse their step numbers: the second window's steps are "
        f"numbered {stride:,} higher, and so on"
    )
    return finding("repeated-steps", message, cycle_count)
