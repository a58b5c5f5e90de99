"""Expected failures. Each message names the file, the cause and the next step."""

import errno

OUT_OF_MEMORY = "out of memory. Allow more (see `ulimit -v` and `ulimit -d`), or give --threads 1."
# How the loader, threads, zstd and DuckDB say it.
_NO_MEMORY = (
    "failed to map segment",
    "cannot allocate memory",
    "can't start new thread",
    "allocation error",
    "out of memory error",
    "bad_alloc",
)


class TracemendError(Exception):
    """The work could not be done."""

    def __reduce__(self) -> tuple[object, ...]:
        """Workers send errors back, and subclasses take other arguments than the message."""
        return Exception.__new__, (type(self), *self.args), vars(self)


class UnreadableError(TracemendError):
    """A file is past a limit, or nothing in it can be read."""

    def __init__(self, path: object, reason: str, remedy: str) -> None:
        super().__init__(f"{path}: {reason}. {remedy}")
        self.reason = reason
        self.remedy = remedy

    def rename(self, path: object) -> None:
        """For a file that was read from a copy."""
        self.args = (f"{path}: {self.reason}. {self.remedy}",)


class NotATraceError(UnreadableError):
    """A file holds something other than a trace."""

    def __init__(self, path: object, reason: str, other_json: bool = False) -> None:
        self.other_json = other_json
        super().__init__(
            path,
            reason,
            "Give a Trace Event JSON file or an execution trace: plain, gzip or zstd.",
        )


class CacheError(TracemendError):
    """The cache cannot be written."""

    def __init__(self, cause: OSError) -> None:
        super().__init__(
            f"cannot write the cache or a temporary folder: {cause.strerror or cause}. "
            "Set TRACEMEND_CACHE to a folder with free space."
        )


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether that is what this error, or one that led to it, comes down to."""
    while error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
            return True
        theirs = not isinstance(error, TracemendError)  # ours may quote a trace
        if theirs and any(words in str(error).lower() for words in _NO_MEMORY):
            return True
        error = error.__cause__ or error.__context__
    return False
