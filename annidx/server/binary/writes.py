"""The writes. All those of one request, and of the parts uploaded for it, commit together."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any

from annidx.api.transactions import apply_once
from annidx.protocol.batches import numbered_from
from annidx.protocol.messages import Decoder, MalformedError
from annidx.server import service
from annidx.server.binary.calls import GROWTH, call, messages_of, threads_within
from annidx.server.binary.uploads import Upload, check_writer
from annidx.server.job import Job
from annidx.server.route import OwnJob

# The index reads a write in pieces, and what more it needs is claimed as that comes.
_MOST_CLAIMED = 64 << 20


def write(job: OwnJob) -> list[Any]:
    """The first message names the write and its uploaded parts, and the others are calls."""
    messages = messages_of(job.body, job)
    match next(messages, None):
        case [writer, number, float(age), list(checksums)]:
            check_writer(writer, number)
        case _:
            raise MalformedError("no write")
    upload = Upload(job.index, writer, number) if checksums else None
    job.keep(_MOST_CLAIMED if upload else min(GROWTH * len(job.body), _MOST_CLAIMED))
    parts = (messages_of(part, job) for part in (upload.parts(checksums) if upload else ()))
    with job.index.transaction():
        job.begin_write()
        apply = partial(_apply, chain(parts, [messages]), job)
        result = apply_once(job.index, writer, number, age, apply)
    if upload:
        upload.discard()
    return [result]


def upload(job: OwnJob) -> list[None]:
    """The first message names a write and a part, or None to discard all. The rest are kept."""
    messages = messages_of(job.body, job)
    match next(messages, None):
        case [writer, number, part]:
            kept = Upload(job.index, writer, number)
        case _:
            raise MalformedError("no upload")
    job.begin_write()
    if part is None:
        kept.discard()
    else:
        kept.keep(part, messages.rest())
    return [None]


def rebuild(job: OwnJob) -> list[None]:
    """Outside a transaction, so that other writes go on. Doing one twice changes nothing more."""
    job.keep(GROWTH * len(job.body))
    message = next(messages_of(job.body, job), None)
    with job.index.transaction():
        job.begin_write()
    return [call(message, _REBUILDS, job)]


def _apply(bodies: Iterator[Decoder], job: Job) -> list[int]:
    """What the first call returns, and the sum of what all do."""
    first, total = None, 0
    for messages in bodies:
        while messages.rest():
            with job.step():
                match next(messages):
                    case [int(first_row), message]:
                        with numbered_from(first_row):
                            result = call(message, _METHODS, job) or 0
                    case _:
                        raise MalformedError("no call")
            first, total = result if first is None else first, total + result
    return [first or 0, min(total, 2**63)]


def _add(job: Job, vectors: Any, ids: Any, payloads: Any = None) -> int:
    """The first of the ids that it gives out."""
    added = job.index.add(vectors, ids=ids, payloads=payloads)
    return int(added[0]) if ids is None and len(added) else 0


def _upsert(job: Job, vectors: Any, ids: Any, payloads: Any = None) -> None:
    job.index.upsert(vectors, ids=ids, payloads=payloads)


def _update(job: Job, ids: Any, payloads: Any, where: Any, replace: Any) -> int:
    if ids is None and type(payloads) is dict:
        service.claim_for_update_by_filter(where, payloads, job)
    return job.index.update(ids, payloads, where=where, replace=replace is True)


def _delete(job: Job, ids: Any, where: Any) -> int:
    return job.index.delete(ids, where=where)


def _set_vectors(job: Job, vectors: Any, ids: Any) -> None:
    job.index.set_vectors(ids, vectors)


def _compact(job: Job, kind: Any, using: Any, threads: Any) -> None:
    job.index.compact(kind=kind, using=using, threads=threads_within(threads))


_REBUILDS: dict[str, Callable[..., Any]] = {
    "compact": _compact,
    "calibrate": lambda job, queries, using: job.index.calibrate(queries, using=using),
    "index_text": lambda job, fields, language=...: job.index.index_text(fields, language),
}
_METHODS: dict[str, Callable[..., Any]] = {
    "add": _add,
    "upsert": _upsert,
    "update": _update,
    "delete": _delete,
    "set_vectors": _set_vectors,
    "add_vector_field": lambda job, name, field: job.index.add_vector_field(name, field),
    "drop_vector_field": lambda job, name: job.index.drop_vector_field(name),
    "clear": lambda job: job.index.clear(),
    "set_metadata": lambda job, metadata: job.index.set_metadata(metadata),
    **_REBUILDS,
}
