import errno
import os
import sys
from pathlib import Path

import pytest

from sfv_gym.core.files import atomic_write


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes")
def test_a_private_file_stays_private_even_while_it_is_written(tmp_path):
    path = tmp_path / "agent.npz"
    path.touch(0o600)
    with atomic_write(path) as file:
        assert Path(file.name).stat().st_mode & 0o777 == 0o600
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("named", [True, False])
def test_a_failure_names_the_file_and_not_its_draft(named, tmp_path):
    with pytest.raises(PermissionError) as caught, atomic_write(tmp_path / "agent.npz") as file:
        raise OSError(errno.EACCES, "Permission denied", file.name if named else None)
    assert "agent.npz" in str(caught.value)
    assert ".part" not in str(caught.value)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs POSIX")
def test_a_pipe_is_never_replaced_by_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="must name a file"), atomic_write(tmp_path / "pipe"):
        pass
    assert (tmp_path / "pipe").is_fifo()
