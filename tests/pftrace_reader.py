"""An independent reader of `.pftrace`. The protobuf library decodes it, and then Perfetto's rules
apply: packets go by time and then in file order, and an end closes its track's latest begin."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# The fields of Perfetto's messages that the writer may use. A star marks a repeated one.
SCHEMA = {
    "Trace": "1 packet Packet*",
    "Packet": """5 chrome_events Bundle, 6 clock_snapshot Snapshot, 8 timestamp uint64,
        10 sequence uint32, 11 event Event, 12 interned Interned, 13 flags uint32,
        60 track Track""",
    "Bundle": "2 metadata Metadata*",
    "Metadata": "1 name string, 2 string_value string",
    "Snapshot": "1 clocks Clock*",
    "Clock": "1 id uint32, 2 timestamp uint64",
    "Track": """1 uuid uint64, 2 name string, 3 process Process, 4 thread Thread, 5 parent uint64,
        8 counter Empty, 12 rank int32, 19 process_ordering int32, 20 thread_ordering int32""",
    "Process": "1 pid int32, 3 sort_index int32, 6 name string",
    "Thread": "1 pid int32, 2 tid int64, 3 sort_index int32, 5 name string",
    "Empty": "",
    "Event": """3 category_iids uint64*, 4 annotations Annotation*, 6 legacy Legacy, 9 type int32,
        10 name_iid uint64, 11 track uint64, 44 double_counter_value double,
        47 flow_ids fixed64*""",
    "Legacy": "2 phase int32, 6 unscoped_id uint64, 10 local_id uint64, 12 enclosing bool",
    "Interned": "1 cats Entry*, 2 names Entry*, 3 keys Entry*, 29 strings Entry*",
    "Entry": "1 iid uint64, 2 text string",
    "Annotation": """1 name_iid uint64, 2 bool bool, 3 uint uint64, 4 int int64, 5 double double,
        6 string string, 9 json string, 11 entries Annotation*, 12 elements Annotation*,
        17 string_iid uint64""",
}
BEGIN, END, INSTANT, COUNTER = 1, 2, 3, 4


@cache
def trace_class():
    file = descriptor_pb2.FileDescriptorProto(name="perfetto.proto")
    for name, fields in SCHEMA.items():
        message = file.message_type.add(name=name)
        for number, key, kind in map(str.split, filter(None, fields.split(","))):
            made = message.field.add(name=key, number=int(number), label=3 if "*" in kind else 1)
            if (kind := kind.rstrip("*")) in SCHEMA:
                made.type, made.type_name = made.TYPE_MESSAGE, kind
            else:
                made.type = getattr(made, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Trace"))


@dataclass
class Slice:
    track: int
    ts: int
    name: str | None
    cat: str | None
    args: dict
    dur: int = 0
    depth: int = 0


@dataclass
class Shown:
    tracks: dict = field(default_factory=dict)
    metadata: dict = field(default_factory=dict)
    clocks: dict = field(default_factory=dict)
    slices: list = field(default_factory=list)
    arrows: list = field(default_factory=list)
    legacy: list = field(default_factory=list)
    counters: list = field(default_factory=list)

    def named(self, name):
        [only] = [each for each in self.slices if each.name == name]
        return only


def decoded(annotation, interned):
    [(kind, value)] = [
        (key.name, value) for key, value in annotation.ListFields() if key.name != "name_iid"
    ] or [(None, None)]
    if kind == "entries":
        return {interned["keys", each.name_iid]: decoded(each, interned) for each in value}
    if kind == "elements":
        return [decoded(each, interned) for each in value]
    if kind == "string_iid":
        return interned["strings", value]
    return json.loads(value) if kind == "json" else value


def read(data):
    trace, shown, sequences, events = trace_class().FromString(data), Shown(), {}, []
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size
    for packet in trace.packet:
        assert packet.sequence
        if packet.flags & 1:
            assert packet.sequence not in sequences
            lists = packet.interned.ListFields()
            sequences[packet.sequence] = {
                (k.name, e.iid): e.text for k, all_ in lists for e in all_
            }
        if packet.HasField("track"):
            assert shown.tracks.setdefault(packet.track.uuid, packet.track) == packet.track
        shown.metadata |= {each.name: each.string_value for each in packet.chrome_events.metadata}
        shown.clocks |= {each.id: each.timestamp for each in packet.clock_snapshot.clocks}
        if packet.HasField("event"):
            assert packet.event.track in shown.tracks
            interned = sequences[packet.sequence] if packet.flags & 2 else None
            events.append((packet.timestamp, packet.event, interned))

    stacks, flows = defaultdict(list), defaultdict(list)
    for ts, event, interned in sorted(events, key=lambda each: each[0]):
        name = interned["names", event.name_iid] if event.name_iid else None
        cat = (
            ",".join(interned["cats", i] for i in event.category_iids)
            if event.category_iids
            else None
        )
        args = {interned["keys", a.name_iid]: decoded(a, interned) for a in event.annotations}
        stack = stacks[event.track]
        slice_ = Slice(event.track, ts, name, cat, args, depth=len(stack))
        if event.type in (BEGIN, INSTANT):
            shown.slices.append(slice_)
            stack += [slice_] * (event.type == BEGIN)
        elif event.type == END:
            slice_ = stack.pop()
            slice_.dur = ts - slice_.ts
        elif event.type == COUNTER:
            track = shown.tracks[event.track]
            assert track.HasField("counter")
            shown.counters.append((track.parent, track.name, ts, event.double_counter_value))
        else:
            shown.legacy.append((event.legacy, slice_, stack[-1] if stack else None))
        for flow in event.flow_ids:
            flows[flow].append(slice_)
    assert not any(stacks.values())
    shown.arrows = [(source, target) for source, target in flows.values()]
    return shown
