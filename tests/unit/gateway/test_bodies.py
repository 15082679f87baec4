from hypothesis import given
from hypothesis import strategies as st

from sherpa_py.gateway.bodies import ChunkedBody


class Buffer:
    buffer = b""

    def take(self, size):
        taken = self.buffer[:size]
        self.buffer = self.buffer[size:]
        return taken


@given(
    chunks=st.lists(st.binary(min_size=1, max_size=40) | st.just(b"\r\n0\r\n\r\n"), max_size=8),
    extension=st.sampled_from([b"", b';a="b"']),
    trailers=st.sampled_from([b"", b"A: b\r\nC: d\r\n"]),
    step=st.integers(1, 50),
    as_chunks=st.booleans(),
)
def test_a_chunked_body_ends_at_its_last_byte_however_it_arrives(
    chunks, extension, trailers, step, as_chunks
):
    whole = b"".join(b"%x%b\r\n%b\r\n" % (len(chunk), extension, chunk) for chunk in chunks)
    whole += b"0%b\r\n%b\r\n" % (extension, trailers)
    sent = whole + b"GET /next"
    wire = Buffer()
    body = ChunkedBody(as_chunks)
    written = b""
    for start in range(0, len(sent), step):
        wire.buffer += sent[start : start + step]
        if not body.is_complete:
            written += body.take(wire)
    assert written == (whole if as_chunks else b"".join(chunks))
    assert wire.buffer == b"GET /next"
