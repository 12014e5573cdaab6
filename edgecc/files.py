"""Writing a file so that it appears whole or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to. It takes the place of `path` if the block ends without an error."""
    with tempfile.TemporaryDirectory(prefix=".edgecc-", dir=path.parent) as scratch:
        staged = Path(scratch, path.name)
        yield staged
        staged.replace(path)
