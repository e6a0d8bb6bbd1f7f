"""Decompression, against the standard library."""

import gzip
import zlib

import pytest

from mcp_remote_trio.net.response import DecompressionError, Decompressor, decompressors_for

from ..support.fuzzing import cases, damage, split

MAX_PIECE = 64


def decompress(coding, pieces):
    """None for a body that is refused or incomplete."""
    decompressors = decompressors_for(coding, MAX_PIECE)
    for decompressor in decompressors:
        pieces = decompressor.feed(pieces)
    try:
        pieces = list(pieces)
    except DecompressionError:
        return None
    assert max(map(len, pieces), default=0) <= MAX_PIECE
    return b"".join(pieces) if all(decompressor.is_complete for decompressor in decompressors) else None


def reference(body):
    try:
        return gzip.decompress(body)
    except (OSError, EOFError, zlib.error):
        return None


def random_gzip(rng):
    contents = [b"", b"a" * MAX_PIECE, b"ab" * rng.randrange(500), rng.randbytes(rng.randrange(100))]
    members = [gzip.compress(rng.choice(contents), rng.choice([0, 1, 9]), mtime=0) for _ in range(rng.randrange(1, 5))]
    return b"".join(member + bytes(rng.choice([0, 0, 3])) for member in members)


def test_gzip_is_exact_at_every_split_point():
    for rng in cases(30):
        body = random_gzip(rng)
        for cut in range(len(body)):
            assert decompress("gzip", [body[:cut], body[cut:]]) == gzip.decompress(body)


def test_damaged_gzip_is_refused_or_read_as_the_standard_library_reads_it():
    for rng in cases(5000):
        body = damage(rng, random_gzip(rng))
        # zlib is the stricter of the two: it also checks the header's reserved bits.
        assert decompress("gzip", split(rng, body)) in (None, reference(body))


@pytest.mark.parametrize("window_bits", [zlib.MAX_WBITS, -zlib.MAX_WBITS], ids=["wrapped", "raw"])
def test_deflate_with_or_without_its_wrapper(window_bits):
    for rng in cases(200):
        content = rng.randbytes(rng.randrange(20)) * rng.randrange(50)
        assert decompress("deflate", split(rng, zlib.compress(content, wbits=window_bits))) == content


def test_codings_are_undone_last_first():
    assert decompress("deflate, GZIP", [gzip.compress(zlib.compress(b"text"))]) == b"text"


@pytest.mark.parametrize("word", ["UTF-8", "identity", "none", "binary", "aws-chunked", ""])
def test_a_word_that_is_no_coding_is_ignored(word):
    assert decompress(word, [b"text"]) == b"text"


@pytest.mark.parametrize("coding", ["br", "gzip, zstd", "gzip,gzip,gzip,gzip"])
def test_a_coding_that_cannot_be_undone_is_refused(coding):
    with pytest.raises(DecompressionError):
        decompressors_for(coding, MAX_PIECE)


def test_a_bomb_is_expanded_only_as_it_is_read():
    pieces = Decompressor("gzip", MAX_PIECE).feed([gzip.compress(bytes(2**20)) + b"damage"])
    assert next(pieces) == bytes(MAX_PIECE)
