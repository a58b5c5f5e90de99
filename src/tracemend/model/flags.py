"""The bits of an event's `flags` column."""

QUOTED_TIME = 1  # ts or dur was a string
UNFINISHED = 2  # args say "finished": false
HAS_ID = 4  # `link` holds a flow or async id, not a correlation
WIDE_ID = 8  # that id is a number that a double cannot hold
ENCLOSED = 16  # "bp": "e"
INLINE_FLOW = 32  # the id is a bind_id
LOCAL_ID = 64  # the id holds within its process only
ODD = 128  # a name, a track or the args have a type that they should not
