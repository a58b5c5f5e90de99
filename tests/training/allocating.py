"""A CPU job with the same allocations in every step, profiled in several windows."""

import torch

TEMPORARY_BYTES, STATE_BYTES = 3_000_000, 1_000_000


def record_windows(output_directory):
    """Each step replaces its state, so the last state of a window is freed unobserved."""
    for name, wait in (("apart", 2), ("adjacent", 0)):
        directory = output_directory / name
        directory.mkdir(parents=True)

        def export(profiler, directory=directory):
            profiler.export_chrome_trace(str(directory / f"rank0.{profiler.step_num:02}.json"))

        schedule = torch.profiler.schedule(wait=wait, warmup=0, active=2, repeat=3)
        state = None
        with torch.profiler.profile(
            schedule=schedule, profile_memory=True, on_trace_ready=export
        ) as profiler:
            for _ in range(3 * (wait + 2)):
                temporary = torch.empty(TEMPORARY_BYTES, dtype=torch.uint8)
                del temporary, state
                state = torch.empty(STATE_BYTES, dtype=torch.uint8)
                profiler.step()
        del state
