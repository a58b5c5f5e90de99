"""Runs a multi-rank job of tests/training to its end."""

import recorded


def run_ranks(function_name, directory, rank_count):
    """Return the directory that the ranks wrote to."""
    jobs = recorded.ranks(function_name, directory, rank_count)
    for job in jobs:
        job.finish()
    return jobs[0].folder
