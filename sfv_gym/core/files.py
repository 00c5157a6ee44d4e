"""Writing a file so that it is either whole or untouched."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """A binary file that replaces `path` only once the block ends without an error.

    A file that it replaces keeps its permissions. An `OSError` names `path`, and not the draft.
    """
    target = Path(path).resolve()
    # Renaming a draft over a device or a pipe would destroy it.
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise ValueError(f"Cannot write {path}: it must name a file in a folder that exists")
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("wb") as file:
            if target.exists():  # before any content, which may be private
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(draft), draft):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def written_together(contents: Mapping[Path, bytes]) -> Iterator[None]:
    """Files that replace their paths only once all are on the disk, and the block has ended."""
    with ExitStack() as drafts:
        for path, content in contents.items():
            file = drafts.enter_context(atomic_write(path))
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        yield
