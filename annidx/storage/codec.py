"""Values as bytes: payloads, and the checksummed records of the catalog."""

import zlib
from collections.abc import Iterable
from typing import Any

import msgpack

from annidx.errors import FormatVersionError

FORMAT_VERSION = 3
_CHECKSUM_BYTES = 4
_STEP_BYTES = 64 << 10


def check_version(version: int, subject: object) -> None:
    if version not in range(1, FORMAT_VERSION + 1):
        raise FormatVersionError(
            f"{subject} has format version {version}, but this annidx reads only up to "
            f"{FORMAT_VERSION}; upgrade annidx"
        )


def encode_payloads(payloads: Iterable[dict[str, Any] | None]) -> Iterable[bytes]:
    """Clean payloads, one by one. None takes no bytes."""
    pack = msgpack.Packer().pack
    return (b"" if payload is None else pack(payload) for payload in payloads)


def decode_payloads(encoded: Iterable[bytes]) -> list[dict[str, Any] | None]:
    return [msgpack.unpackb(payload) if payload else None for payload in encoded]


def decode_in_steps(encoded: bytes) -> Any:
    """A payload that is not None. It may have a million keys, so other threads run meanwhile."""
    unpacker, decoded = msgpack.Unpacker(), list[Any]()
    for start in range(0, len(encoded), _STEP_BYTES):
        unpacker.feed(encoded[start : start + _STEP_BYTES])
        decoded += unpacker
    [payload] = decoded
    return payload


def _checksum(key: bytes, body: bytes) -> bytes:
    return zlib.crc32(body, zlib.crc32(key)).to_bytes(_CHECKSUM_BYTES, "little")


def encode_record(key: bytes, value: object) -> bytes:
    body = msgpack.packb(value)
    return _checksum(key, body) + body


def decode_record(key: bytes, record: bytes | None) -> Any:
    """The value stored under this key, or a `ValueError` that says what is wrong."""
    if record is None:
        raise ValueError(f"the record {key.decode()!r} is missing")
    body = record[_CHECKSUM_BYTES:]
    if record[:_CHECKSUM_BYTES] != _checksum(key, body):
        raise ValueError(f"the record {key.decode()!r} fails its checksum")
    return msgpack.unpackb(body)
