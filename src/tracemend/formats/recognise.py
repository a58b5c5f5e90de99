"""Tells from a file's content which producer wrote it."""

from tracemend.formats import (
    byteps,
    composer,
    execution_trace,
    foreign_merge,
    horovod,
    kineto,
    merged,
)
from tracemend.formats.layout import Layout
from tracemend.scan.document import Document
from tracemend.scan.events import Events

# Those that embed others come first.
_PRODUCERS = (merged, composer, foreign_merge, kineto, byteps, horovod)


def recognise(document: Document, events: Events) -> Layout:
    if document.nodes:
        return execution_trace.layout(document.metadata)
    for producer in _PRODUCERS:
        found: Layout | None = producer.layout(document.metadata, events)
        if found:
            return found
    return Layout("trace-event", [kineto.segment("trace-event", document.metadata)])
