import errno
import os
from pathlib import Path

from data_utils.files import replacing


def test_atomic_replace_retries_after_permission_error(monkeypatch):
    """Simulates Windows, which denies a rename while a reader has the target open."""
    target, replace, contents_at_attempt = Path("file"), os.replace, []
    target.write_text("old")

    def deny_first_two_attempts(*paths):
        contents_at_attempt.append(target.read_text())
        if len(contents_at_attempt) <= 2:
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(*paths)

    monkeypatch.setattr(os, "replace", deny_first_two_attempts)
    with replacing(target) as temporary_path:
        temporary_path.write_text("new")
    assert contents_at_attempt == ["old"] * 3
    assert target.read_text() == "new"
