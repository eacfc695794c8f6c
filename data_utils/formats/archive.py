"""Tar and zip archives, such as the official downloads."""

import contextlib
import shutil
import tarfile
import zipfile
from pathlib import Path, PureWindowsPath

from data_utils.errors import DataError, reading

_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")


def matches(path: Path) -> bool:
    return path.is_file() and path.name.lower().endswith(_SUFFIXES)


def unpack(path: Path, folder: Path) -> None:
    """Extract plain files and folders, and refuse anything that could reach outside `folder`."""
    with reading(path, "an archive", "It may be cut off: get a fresh copy."):
        (_unpack_zip if path.suffix.lower() == ".zip" else _unpack_tar)(path, folder)


def _unpack_zip(path: Path, folder: Path) -> None:
    with zipfile.ZipFile(path) as bundle:
        members = bundle.infolist()
        _check_room(path, "its content", sum(member.file_size for member in members), folder)
        for member in members:
            _check_name(path, member.filename, is_plain=True)
            if member.flag_bits & 1:
                raise DataError(f"{path} has a password. Unpack it yourself, and give the folder.")
            with contextlib.suppress(UnicodeError):  # macOS writes UTF-8 without saying so
                member.filename = member.filename.encode("cp437").decode()
            member.filename = member.filename.replace("\\", "/")  # as old Windows tools write it
            bundle.extract(member, folder)


def _unpack_tar(path: Path, folder: Path) -> None:
    with tarfile.open(path) as tar:
        for member in tar:
            _check_name(path, member.name, member.isreg() or member.isdir())
            size = float("inf") if member.issparse() else member.size
            _check_room(path, f"the entry {member.name!r}", size, folder)
            tar.extract(member, folder, set_attrs=False)
        # tarfile takes a cut between two entries, or a damaged header, for the end. The true end
        # is blocks of zeros. And gzip checks its CRC only after the last of them.
        assert tar.fileobj
        has_more = any(any(rest) for rest in iter(lambda: tar.fileobj.read(1 << 20), b""))
        if has_more or tar.fileobj.tell() < tar.offset + tarfile.BLOCKSIZE:
            raise DataError(f"{path} is cut off or damaged before its end. Get a fresh copy.")


def _check_name(path: Path, name: str, is_plain: bool) -> None:
    parts = PureWindowsPath(name)  # which knows both kinds of slash
    if parts.anchor or ".." in parts.parts or not is_plain:
        raise DataError(
            f"{path}: the entry {name!r} is a link or points outside the archive. "
            "Get the data from a source that you trust."
        )


def _check_room(path: Path, what: str, size: float, folder: Path) -> None:
    if size > shutil.disk_usage(folder).free:
        raise DataError(
            f"{path}: {what} claims more bytes than the archive or the disk holds. "
            "Get a fresh copy, or free some space."
        )
