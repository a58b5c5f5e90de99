"""What a selection left out. It travels with the output, so that no figure passes for whole."""

from msgspec import DecodeError, Struct, json


class Loss(Struct, omit_defaults=True):
    """One thing that `shrink` gave up. `size` is in bytes of JSON."""

    what: str
    size: int
    events: int = 0
    under_ns: int | None = None  # the slices that went are shorter than this
    keys: list[str] = []  # of the args that went


class Piece(Struct):
    """One of a rank's `count` files from one split, numbered from 0."""

    split: str
    number: int
    count: int


class Stamp(Struct, omit_defaults=True):
    """`steps` are those kept, and `between_ns` is on the aligned clock."""

    events_left_out: int
    ranks_left_out: list[int] = []
    steps: list[int] | None = None
    between_ns: tuple[int, int] | None = None
    drop: list[str] = []
    min_duration_ns: int = 0
    given_up: list[Loss] = []


class _Manifest(Struct):
    selections: list[Stamp] = []
    piece: Piece | None = None


class _Metadata(Struct):
    tracemend: _Manifest


def _manifest(metadata: str) -> _Manifest:
    try:
        return json.decode(metadata, type=_Metadata).tracemend
    except DecodeError:
        return _Manifest()


def stamps_in(metadata: str) -> list[Stamp]:
    """`metadata` is a file's top-level members, as JSON."""
    return _manifest(metadata).selections


def piece_in(metadata: str) -> Piece | None:
    return _manifest(metadata).piece
