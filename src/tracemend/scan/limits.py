"""What a file may ask of the reader. Each limit lies far above what real traces need."""

MAX_DEPTH = 512
"""Nested brackets within one event or top-level value."""

MAX_KEYS = 10_000
"""Members of one event, not counting those inside its args."""

MAX_VALUE_SIZE = 64 << 20
"""Bytes of one event or top-level value."""

MAX_EXPANSION = 250
FREE_EXPANSION = 64 << 20
"""Compressed input may grow by MAX_EXPANSION, once it has given FREE_EXPANSION bytes."""

MEND_REACH = 256 << 10
"""How far past a fault the mender looks for the end of the event."""

MAX_GAP_STEPS = 50_000
"""False starts and stray delimiters between two events, before the reader gives up."""

SNIFF_SIZE = 1 << 20
"""A list without a name must show an event within this many bytes."""

PADDING = 48
"""NUL bytes after every buffer: they stop each loop, and allow loads of 32 bytes."""
