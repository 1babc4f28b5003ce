"""gpuquant's compile cache looks at a source, but not at the headers that it includes."""

import hashlib


def with_digest_of(headers, source):
    """The source, with a last line that changes whenever one of the headers does."""
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(headers)))
    return f"{source}// {digest.hexdigest()}\n"
