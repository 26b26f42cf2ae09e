"""The stored form of a set of shards: its folder, its manifest, and which shard holds an id.

    PATH/shards.json           the manifest; replacing it publishes a build
    PATH/build-RANDOM/0, 1...  the shards, each an ordinary index
    PATH/build.lock            locked for the length of a build

Everything here is part of the format, the hashes included.
"""

import json
import re
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from annidx import errors
from annidx.files import permissions
from annidx.storage import system

FORMAT_VERSION = 1
_MANIFEST = "shards.json"
_LOCK = "build.lock"
# Beside our lock, what a file system or a file browser puts in a folder by itself.
_HARMLESS = {_LOCK, "lost+found", ".DS_Store", "Thumbs.db", "desktop.ini"}
_BUILD = re.compile("build-[0-9a-f]{16}")


class Manifest(NamedTuple):
    build: str
    """The name of the folder that holds the shards."""
    shards: int

    def shard_path(self, root: Path, number: int) -> Path:
        return root / self.build / str(number)


def rows_by_shard(ids: NDArray[Any], shards: int) -> list[NDArray[np.intp]]:
    """For each shard, the ascending positions in `ids` of those that it holds."""
    if ids.dtype == object:
        encoded = (id_.encode(errors="surrogatepass") for id_ in ids)
        keys = np.fromiter(map(zlib.crc32, encoded), np.uint64, len(ids))
    else:
        keys = ids.astype(np.uint64)
    # SplitMix64's finaliser, so that ids in steps of any size spread evenly.
    keys = (keys ^ keys >> 30) * 0xBF58476D1CE4E5B9
    keys = (keys ^ keys >> 27) * 0x94D049BB133111EB
    homes = ((keys ^ keys >> 31) % shards).astype(np.intp)
    ends = np.cumsum(np.bincount(homes, minlength=shards))
    return np.split(np.argsort(homes, kind="stable"), ends[:-1])


def read_manifest(root: Path) -> Manifest:
    file = root / _MANIFEST
    try:
        record = json.loads(file.read_bytes())
        if record["format_version"] <= FORMAT_VERSION:
            manifest = Manifest(**record["manifest"])
            if record["checksum"] != _checksum(manifest):
                raise ValueError("its checksum does not match")
            return manifest
    except (FileNotFoundError, NotADirectoryError):
        raise errors.IndexNotFoundError(
            f"there is no set of shards at {root}; an ordinary index opens with annidx.open"
        ) from None
    except (ValueError, KeyError, TypeError) as error:
        raise errors.CorruptIndexError(f"{file} is damaged: {error}") from None
    raise errors.FormatVersionError(
        f"{file} has format version {record['format_version']}, but this annidx reads up to "
        f"{FORMAT_VERSION}; upgrade annidx"
    )


@contextmanager
def publishing(root: Path, shards: int, overwrite: bool) -> Iterator[Manifest]:
    """A new manifest, whose shards the block must build. Only if it succeeds does `root` change."""
    check_free(root, overwrite)
    is_new = not root.exists()
    root.mkdir(parents=True, exist_ok=True)
    with (root / _LOCK).open("a") as lock:
        if not system.lock(lock.fileno(), shared=False, wait=False):
            raise errors.LockTimeoutError(f"another build is under way at {root}")
        check_free(root, overwrite)  # Another build may have ended just now.
        manifest = Manifest(f"build-{secrets.token_hex(8)}", shards)
        folder = root / manifest.build
        old = _published(root)
        mask = permissions.allowed_mode(old, permissions.group_in(root))
        folder.mkdir(mask)
        try:
            yield manifest
            _write(folder / _MANIFEST, manifest)
            if old:
                permissions.take_over(root / _MANIFEST, folder / _MANIFEST)
            for path in folder.rglob("*"):
                permissions.narrow(path, mask)
            for step in (folder, root, root.parent):
                system.sync(step)
        except BaseException:
            is_empty = is_new and not (root / _MANIFEST).exists()
            shutil.rmtree(root if is_empty else folder, ignore_errors=True)
            raise
        system.replace(folder / _MANIFEST, root / _MANIFEST)
        system.sync(root)
        for other in root.iterdir():  # The build replaced, and any that a crash cut short.
            if _BUILD.fullmatch(other.name) and other != folder:
                shutil.rmtree(other, ignore_errors=True)


def _published(root: Path) -> list[Path]:
    """The manifest and folders of the set that a build is about to replace, if there is one."""
    if not (root / _MANIFEST).exists():
        return []
    builds = [path for path in root.iterdir() if _BUILD.fullmatch(path.name)]
    return [root / _MANIFEST, *builds, *(path for build in builds for path in build.iterdir())]


def check_free(root: Path, overwrite: bool) -> None:
    if (root / _MANIFEST).exists():
        if not overwrite:
            raise errors.IndexExistsError(
                f"{root} exists", argument="path", remedy="pass overwrite=True to replace it"
            )
    elif root.exists() and not (
        root.is_dir()
        and all(p.name in _HARMLESS or _BUILD.fullmatch(p.name) for p in root.iterdir())
    ):
        raise errors.IndexExistsError(f"{root} holds something that is not a set of shards")


def _write(file: Path, manifest: Manifest) -> None:
    record = {"format_version": FORMAT_VERSION, "manifest": manifest._asdict()}
    file.write_text(json.dumps(record | {"checksum": _checksum(manifest)}, indent=2) + "\n")
    system.sync(file)


def _checksum(manifest: Manifest) -> int:
    """A wrong count of shards would shorten answers and misplace ids, both in silence."""
    return zlib.crc32(json.dumps(manifest._asdict(), sort_keys=True).encode())
