"""Compressed input gives the text that the reference decoders give, whole or damaged."""

import gzip
import random
import zlib
from compression import zstd
from itertools import cycle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tracemend.scan.source import Source

compressions = st.sampled_from(["gzip", "zstd"])
seeds = st.integers(0, 1000)
read_size_lists = st.lists(
    st.sampled_from([1, 700, 4096, 131_072, 131_073, 1 << 20, 4 << 20]), min_size=1, max_size=3
).filter(lambda sizes: max(sizes) > 1)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("decompression") / "trace"


def generate_text(seed, size):
    """Return text with runs that compress very well and runs that hardly compress."""
    generator, text = random.Random(seed), bytearray()
    while len(text) < size:
        run_size = generator.choice([50, 5000, 200_000])
        event = b'{"ph": "X", "ts": %d},\n' % generator.getrandbits(40)
        is_repetitive = generator.random() < 0.5
        text += (
            event * (run_size // 30)
            if is_repetitive
            else generator.randbytes(run_size // 2).hex().encode()
        )
    return bytes(text[:size])


def compress_frames(text, compression, level, frame_size):
    frames = [text[start : start + frame_size] for start in range(0, len(text), frame_size)]
    if compression == "gzip":
        return b"".join(gzip.compress(frame, min(abs(level), 9)) for frame in frames)
    return b"".join(zstd.compress(frame, level) for frame in frames)


def read_source(path, read_sizes):
    text = bytearray()
    with Source(path) as source:
        for size in cycle(read_sizes):
            buffer = memoryview(bytearray(size))
            text += buffer[: (filled_size := source.fill(buffer))]
            if filled_size < size:
                return bytes(text), source.damage


def decode_bytewise(data, compression):
    """Return what the reference decoder gives before it fails, from one byte at a time."""
    decoder = zlib.decompressobj(31) if compression == "gzip" else zstd.ZstdDecompressor()
    text = bytearray()
    try:
        for index in range(len(data)):
            text += decoder.decompress(data[index : index + 1])
    except zlib.error, zstd.ZstdError, EOFError:
        pass
    return bytes(text)


@settings(max_examples=max(60, settings.default.max_examples))
@given(
    compressions,
    seeds,
    st.sampled_from([1, 131_072, 1 << 20, 1_500_000]),
    st.sampled_from([-5, 0, 1, 3, 9, 15]),
    st.sampled_from([3000, 131_072, 400_000, 1 << 30]),
    read_size_lists,
    st.sampled_from([0, 0, 2, 5000]),
)
def test_valid_stream_is_read_whole(
    path, compression, seed, text_size, level, frame_size, read_sizes, padding_size
):
    text = generate_text(seed, text_size)
    path.write_bytes(compress_frames(text, compression, level, frame_size) + bytes(padding_size))
    assert read_source(path, read_sizes) == (text, None)


@given(compressions, seeds, st.floats(0.01, 0.9999), read_size_lists)
def test_cut_stream_gives_all_decodable_text(path, compression, seed, fraction, read_sizes):
    data = compress_frames(generate_text(seed, 500_000), compression, 3, 1 << 30)
    path.write_bytes(data := data[: max(int(len(data) * fraction), 4)])
    assert read_source(path, read_sizes) == (decode_bytewise(data, compression), "cut")


@given(compressions, seeds, st.floats(0.05, 0.9), st.sampled_from([0, 0xFF]), read_size_lists)
def test_corrupt_stream_gives_all_text_before_the_damage(
    path, compression, seed, fraction, fill_byte, read_sizes
):
    text = generate_text(seed, 500_000)
    options = {zstd.CompressionParameter.checksum_flag: 1}
    data = bytearray(
        gzip.compress(text) if compression == "gzip" else zstd.compress(text, options=options)
    )
    offset = int(len(data) * fraction)
    intact_text = decode_bytewise(data[:offset], compression)
    data[offset : offset + 40] = bytes([fill_byte]) * 40
    path.write_bytes(data)
    decoded_text, damage = read_source(path, read_sizes)
    assert decoded_text[: len(intact_text)] == intact_text
    assert damage is not None


def test_zeros_over_the_end_of_a_frame_are_no_padding(path):
    data = compress_frames(generate_text(0, 500_000), "zstd", 3, 1 << 30)
    for kept_size in range(len(data) // 2, len(data) - 100, len(data) // 9):
        path.write_bytes(data[:kept_size] + bytes(len(data) - kept_size))
        assert read_source(path, [4096])[1] is not None
