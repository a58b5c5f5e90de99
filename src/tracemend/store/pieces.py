"""Tells which files are pieces of one rank's split trace, and puts their union in their place."""

import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from tracemend.model import units
from tracemend.model.catalogue import SYNTAX
from tracemend.model.completeness import Completeness, LossCause, combine_completeness
from tracemend.model.findings import finding
from tracemend.model.stamp import Piece, piece_in
from tracemend.model.summary import FileSummary
from tracemend.store.discovery import Input, is_url


def with_pieces_joined(
    files: list[tuple[Input, FileSummary]], join: Callable[[list[Input], bool], FileSummary]
) -> list[FileSummary]:
    """`join` reads pieces as one trace, and is told whether they are all there."""
    splits: dict[object, list[tuple[Piece, Input, FileSummary]]] = defaultdict(list)
    for path, file in files:
        if piece := _piece(file):
            splits[piece.split, piece.count, file.segments[0].rank].append((piece, path, file))
    unions, joined = [], set[int]()
    for held in (sorted(each, key=lambda entry: entry[0].number) for each in splits.values()):
        if len(held) < 2:
            continue
        lacking = held[0][0].count - len({piece.number for piece, _, _ in held})
        union = join([path for _, path, _ in held], lacking <= 0)
        pieces = [file for _, _, file in held]
        union.pieces = [file.path for file in pieces]
        union.path = _pattern(union.pieces)
        if lacking > 0:
            message = f"{units.plural(lacking, 'piece')} of {held[0][0].count:,} not given"
            union.findings.append(finding("missing-piece", message, lacking))
        for found in union.findings:
            found.path = union.path
        union.findings += [f for file in pieces for f in file.findings if f.code in SYNTAX]
        union.size = sum(file.size for file in pieces)
        union.events_lost = sum(file.events_lost for file in pieces)
        _add_piece_losses(union, pieces, is_piece_missing=lacking > 0)
        unions.append(union)
        joined.update(map(id, pieces))
    return [file for _, file in files if id(file) not in joined] + unions


def _add_piece_losses(
    union: FileSummary, pieces: list[FileSummary], is_piece_missing: bool
) -> None:
    """Add the damage to the pieces themselves. Each also repeats the loss of the split's input."""
    input_loss = union.completeness
    losses = [piece.completeness for piece in pieces if piece.completeness != input_loss]
    if is_piece_missing:
        losses.append(Completeness((LossCause.MISSING_PIECE,)))
    for segment in union.segments:
        segment.completeness = combine_completeness([segment.completeness, *losses])


def _pattern(paths: list[str]) -> str:
    if all(map(is_url, paths)):
        shared = os.path.commonpath([Path(path).parent for path in paths]).replace(":/", "://", 1)
        return f"{shared}/*/{Path(paths[0]).name}"
    folder = os.path.commonpath([os.path.abspath(path) for path in paths])  # noqa: PTH100
    return str(Path(os.path.relpath(folder), "*", Path(paths[0]).name))


def _piece(file: FileSummary) -> Piece | None:
    if file.format != "tracemend" or file.compression == "parquet" or not file.segments:
        return None
    return piece_in(file.metadata)
