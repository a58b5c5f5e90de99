# mypy: ignore-errors
"""Walks a pickle's opcodes without building anything, to see that loading it is safe (compiled).

Refusing imports is not enough: a tuple as a key is hashed by unbounded recursion, and one byte can
ask for hundreds. Only what a dump needs passes: lists, tuples, scalars, and dicts with flat keys.
"""

import pickle

import cython
import numpy as np

Index = cython.typedef(cython.Py_ssize_t)
Word = cython.typedef(cython.ulonglong)

SOUND, CUT, GARBLED, IMPORT, ODD_KEY, TOO_LARGE = range(6)

# What an opcode does. The first three are also what may lie on the stack.
_KEY = cython.declare(cython.int, 1)
_VALUE = cython.declare(cython.int, 2)
_MARK = cython.declare(cython.int, 3)
_CONTAINER = cython.declare(cython.int, 4)
_TUPLE = cython.declare(cython.int, 5)
_APPEND = cython.declare(cython.int, 6)
_SET = cython.declare(cython.int, 7)
_PUT = cython.declare(cython.int, 8)
_GET = cython.declare(cython.int, 9)
_FRAME = cython.declare(cython.int, 10)
_SKIP = cython.declare(cython.int, 11)
_STOP = cython.declare(cython.int, 12)
_IMPORT = cython.declare(cython.int, 13)

_TO_MARK = cython.declare(cython.int, -1)

_OPCODES = {  # action, bytes of argument, whether that is a length, items taken off the stack
    "SHORT_BINUNICODE": (_KEY, 1, 1, 0),
    "BINUNICODE": (_KEY, 4, 1, 0),
    "BININT1": (_KEY, 1, 0, 0),
    "BININT2": (_KEY, 2, 0, 0),
    "BININT": (_KEY, 4, 0, 0),
    "LONG1 SHORT_BINBYTES": (_VALUE, 1, 1, 0),
    "BINBYTES": (_VALUE, 4, 1, 0),
    "BINFLOAT": (_VALUE, 8, 0, 0),
    "NONE NEWTRUE NEWFALSE EMPTY_TUPLE": (_VALUE, 0, 0, 0),
    "MARK": (_MARK, 0, 0, 0),
    "EMPTY_LIST EMPTY_DICT": (_CONTAINER, 0, 0, 0),
    "TUPLE1": (_TUPLE, 0, 0, 1),
    "TUPLE2": (_TUPLE, 0, 0, 2),
    "TUPLE3": (_TUPLE, 0, 0, 3),
    "TUPLE": (_TUPLE, 0, 0, _TO_MARK),
    "APPEND": (_APPEND, 0, 0, 1),
    "APPENDS": (_APPEND, 0, 0, _TO_MARK),
    "SETITEM": (_SET, 0, 0, 2),
    "SETITEMS": (_SET, 0, 0, _TO_MARK),
    "MEMOIZE": (_PUT, 0, 0, 0),
    "BINPUT": (_PUT, 1, 0, 0),
    "LONG_BINPUT": (_PUT, 4, 0, 0),
    "BINGET": (_GET, 1, 0, 0),
    "LONG_BINGET": (_GET, 4, 0, 0),
    "FRAME": (_FRAME, 8, 0, 0),
    "PROTO": (_SKIP, 1, 0, 0),
    "STOP": (_STOP, 0, 0, 1),
    "GLOBAL STACK_GLOBAL INST EXT1 EXT2 EXT4 PERSID BINPERSID": (_IMPORT, 0, 0, 0),
}
_TABLE = np.zeros((256, 4), np.intp)
for _names, _facts in _OPCODES.items():
    _TABLE[[getattr(pickle, name)[0] for name in _names.split()]] = _facts


def check(data: cython.const[cython.uchar][::1], budget: Index) -> tuple[int, int]:
    """SOUND or what is wrong, and the offset of that. `budget` is the memory that it may take."""
    table: Index[:, ::1] = _TABLE
    size: Index = len(data)
    stack: cython.uchar[::1] = np.empty(size + 1, np.uint8)
    memo: cython.uchar[::1] = np.empty(size + 1, np.uint8)
    depth: Index = 0
    memos: Word = 0
    at: Index = 0
    frame_end: Index = 0
    place: Index
    while at < size:
        start: Index = at
        opcode: Index = data[at]
        action: Index = table[opcode, 0]
        if action == _IMPORT:
            return IMPORT, start
        at += 1 + table[opcode, 1]
        if at > size:
            break
        argument: Word = 0
        for place in range(at - 1, start, -1):
            argument = argument << 8 | data[place]
        at += argument * table[opcode, 2]
        # An unpickler drops the rest of a frame that an opcode overruns, and would read others.
        if not action or start < frame_end < at or (action == _FRAME and start < frame_end):
            return GARBLED, start

        taken: Index = table[opcode, 3]
        marked: cython.bint = taken == _TO_MARK
        first: Index = depth
        while first and stack[first - 1] != _MARK and depth - first != taken:
            first -= 1
        if (not first) if marked else (depth - first != taken):
            return GARBLED, start
        if action == _SET:
            for place in range(first, depth, 2):
                if stack[place] != _KEY:
                    return ODD_KEY, start
        depth = first - marked

        if action <= _TUPLE:
            stack[depth] = action if action <= _MARK else _VALUE
            depth += 1
            budget -= 40 if action <= _MARK else 200
        elif action == _GET:
            if argument >= memos:
                return GARBLED, start
            stack[depth] = memo[argument]
            depth += 1
            budget -= 16
        elif action == _PUT:
            if not depth or (table[opcode, 1] and argument != memos):
                return GARBLED, start
            memo[memos] = stack[depth - 1]
            memos += 1
            budget -= 16
        elif action == _FRAME:
            if argument > cython.cast(Word, size - at):
                break
            frame_end = at + argument
        elif action == _STOP:
            return SOUND, start
        if budget < 0:
            return TOO_LARGE, start
    return CUT, size
