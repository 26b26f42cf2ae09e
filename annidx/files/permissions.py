"""Keeps what is written as private as whatever it was made from or replaces."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path


def allowed_mode(sources: Iterable[Path], group: int) -> int:
    """A mask for the mode of a file of this group: it shuts out whoever cannot read every source.

    A folder counts together with the files directly in it.
    """
    mask = 0o777
    for source in sources:
        for path in [source, *source.iterdir()] if source.is_dir() else [source]:
            with suppress(FileNotFoundError):  # A merge may remove a file at any time.
                about = path.stat()
                if stat.S_ISDIR(about.st_mode) and path == source:
                    mask &= _mask(about, stat.S_IROTH | stat.S_IXOTH, group)
                elif stat.S_ISREG(about.st_mode) and about.st_size:
                    mask &= _mask(about, stat.S_IROTH, group)
    return mask


def _mask(about: os.stat_result, needed: int, group: int) -> int:
    others_may = about.st_mode & needed == needed
    group_may = about.st_mode >> 3 & needed == needed
    if others_may and group_may:
        return 0o777
    return stat.S_IRWXU | (stat.S_IRWXG if group_may and about.st_gid == group else 0)


def group_in(folder: Path) -> int:
    """The group that a new file in this folder gets, which differs between systems."""
    with tempfile.TemporaryFile(dir=folder) as probe:
        return os.fstat(probe.fileno()).st_gid


def take_over(old: Path, new: Path, sources: Sequence[Path] = ()) -> None:
    """Give `new` the owner, group and mode of what it will replace, as far as `sources` allow."""
    about = old.stat()
    if (new.stat().st_uid, new.stat().st_gid) != (about.st_uid, about.st_gid):
        with suppress(OSError):
            os.chown(new, -1, about.st_gid)
            os.chown(new, about.st_uid, -1)
    group = new.stat().st_gid
    mask = allowed_mode([*sources, old] if group != about.st_gid else sources, group)
    with suppress(OSError):  # Some file systems have no modes.
        if not about.st_mode & 0o777 & ~mask:
            shutil.copystat(old, new)  # This copies an access control list too.
            os.utime(new)
        else:
            new.chmod(stat.S_IMODE(about.st_mode) & mask)


def narrow(path: Path, mask: int) -> None:
    if (mode := stat.S_IMODE(path.stat().st_mode)) & 0o777 & ~mask:
        path.chmod(mode & (mask | ~0o777))
