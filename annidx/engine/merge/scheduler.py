"""Indexing and merging segments outside the writer's lock, mostly on threads of their own.

A write stores its rows unindexed. A *job* claims some segments, rebuilds them from a snapshot, and
publishes the result in one short commit, so every state that is stored is whole. All that is owed
can be told from the newest snapshot, and whoever writes next takes up what a dead process left.
Each job works on one table.
"""

import logging
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from time import monotonic, sleep
from typing import Any, NamedTuple, TypeAlias

from annidx.engine import builder
from annidx.engine.claims import Claims
from annidx.engine.merge import jobs, policy
from annidx.engine.merge.jobs import Job
from annidx.engine.merge.pacing import LINKING_GUESS, Pace
from annidx.engine.merge.rebase import graph_version, rebased
from annidx.engine.segment import SegmentWriter
from annidx.engine.settings import Settings
from annidx.engine.snapshot import Part, Snapshot
from annidx.engine.store import LOCK_TIMEOUT, Store
from annidx.engine.transaction import Draft
from annidx.engine.warming import warm_for_writes
from annidx.errors import AnnidxError, LockTimeoutError
from annidx.jit.forks import register_at_fork
from annidx.kernels.blas import blas_limited, find_blas
from annidx.storage.interrupts import clear_our_frames, interruptible

Change: TypeAlias = Callable[[Snapshot, SegmentWriter], Snapshot]
Choice: TypeAlias = Callable[[Snapshot], Iterable[Snapshot]]
"""Gives some of a snapshot's tables."""

# In an index this small the writer does the work, which keeps its results free of any race.
SMALL_INDEX_BYTES = 1 << 20
THREADS = jobs.MOST_MERGES + 2  # The graph's nodes and its calibration each have one.
RETRY_SECONDS = 30.0
# Every search pays for each segment, and neither a transaction nor a failing job lets them merge.
MOST_UNINDEXED = 48
_PUBLISHING_SECONDS = 2.0
_POLL_SECONDS, _POLLS_PER_LOOK_AT_THE_LOCK = 0.005, 200

_log = logging.getLogger("annidx")
_mergers: "weakref.WeakSet[Merger]" = weakref.WeakSet()


class _Failure(NamedTuple):
    message: str
    retry_at: float


class Merger:
    """The writes and rebuilds of one open index. Its threads end as soon as nothing is due."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._merging_paces = defaultdict[str, Pace](Pace)
        self._linking_paces = defaultdict[str, Pace](partial(Pace, LINKING_GUESS))
        self._failed: dict[Hashable, _Failure] = {}
        self._failures = 0
        self._is_closed = self._is_stopped = False
        self._start_afresh()
        _mergers.add(self)

    def _start_afresh(self) -> None:
        self._has_written = self._inherited_work = False
        self._planning = threading.Lock()
        self._jobs: dict[Claims, Job] = {}
        self._threads: list[threading.Thread] = []

    @contextmanager
    def write(self) -> Iterator[Draft]:
        """`Store.write`, and then whatever its commit makes due."""
        store, commits = self._store, list[tuple[Snapshot, ...]]()
        for table in store.read().field_tables.values():
            warm_for_writes(table.settings)
        with store.write(self._lock_timeout(), lambda *pair: commits.append(pair)) as draft:
            before = draft.snapshot
            yield draft
            if draft.snapshot is not before and draft in store.drafts:
                for table in draft.snapshot.tables.values():
                    draft.snapshot = draft.snapshot.with_table(self._with_few_unindexed(table))
        for old, new in commits:
            self._after(old, new)

    def rebuild(self, change: Change, choose: Choice) -> None:
        """Rebuild tables on this thread, one at a time, while others go on writing to them."""
        store, done, has_changed = self._store, set[tuple[str, bool]](), False
        # If a table is split meanwhile, both of its halves are still to do.
        while due := [table for table in choose(store.read()) if _role(table) not in done]:
            with self._claiming() as claims:
                before = self._claim_all(claims, due[0])
                if before is None:
                    continue
                after = change(before, claims.write_arrays)
                if after is before or self._publish(claims, before, after, in_background=False):
                    done.add(_role(before))
                    has_changed |= after is not before
        if has_changed:
            self._after(newest := store.read(), newest)

    def is_free(self, part: Part) -> bool:
        """Whether no merge of any process has claimed this part."""
        with self._store.claims() as claims:
            return claims.take(part.identity)

    def settle(self) -> None:
        """Do all that is due, and wait for the jobs of this index's threads."""
        self._failed = {}
        while True:
            self._work(in_background=False)
            if not (threads := self._running()):
                return
            threads[0].join()

    def close(self, *, finish: bool) -> None:
        """Settle a stored index, if asked to finish. Otherwise start nothing more."""
        self._is_closed = True
        try:
            if finish and self._store.path and self._owes_work():
                with self._store.write(self._lock_timeout()) as draft:
                    if draft.outer:
                        return  # No job could publish before the caller's transaction ends.
                self.settle()
        except AnnidxError as error:
            _log.warning("%s is closed with merges left for its next writer: %s", self, error)
        finally:
            self._is_stopped = True

    def describe(self, snapshot: Snapshot) -> dict[str, Any]:
        failures = [self._failed.get(file.identity) for file in snapshot.files]
        return {
            "unindexed": policy.rows_of(policy.unindexed(_flushed(snapshot))),
            "merging": len(self._jobs),
            "merge_failures": self._failures,
            "merge_error": next((failure.message for failure in failures if failure), None),
        }

    def __str__(self) -> str:
        return f"the index at {self._store.path}" if self._store.path else "an index in memory"

    # On a writer's thread

    def _lock_timeout(self) -> float:
        """A lone writer that never waits must not be turned away by its own merges."""
        return max(self._store.lock_timeout, _PUBLISHING_SECONDS if self._running() else 0)

    def _running(self) -> list[threading.Thread]:
        return [thread for thread in self._threads[:] if thread.is_alive()]

    def _owes_work(self) -> bool:
        snapshot = self._store.read()
        inherited = any(not part.segment.was_indexed for part in _flushed(snapshot))
        due = (self._has_written or inherited) and self._plan(snapshot, set(), in_background=False)
        return bool(due or self._running() or self._failed)

    def _with_few_unindexed(self, snapshot: Snapshot) -> Snapshot:
        if len(parts := policy.unindexed(snapshot.flushed)) <= MOST_UNINDEXED:
            return snapshot
        with self._store.claims() as claims, suppress(AnnidxError):  # Damage must block no write.
            free = [part for part in parts if claims.take(part.identity)]
            if len(free) > MOST_UNINDEXED:
                return builder.join_smallest(snapshot, free, self._store.write_arrays)
        return snapshot

    def _after(self, old: Snapshot, new: Snapshot) -> None:
        if not self._has_written:
            self._inherited_work = bool(self._plan(old, set(), in_background=False))
        self._has_written, before = True, old.tables
        for name, table in new.tables.items():
            self._start_on(table, new, before.get(name, old).count)
        for name, table in new.tables.items():
            if rows := table.bases[-1] - before.get(name, old).bases[-1]:
                self._merging_paces[name].wait(rows, partial(self._backlog, name, policy.backlog))
            if rows and table.graph:
                backlog = partial(self._backlog, name, jobs.linking_backlog)
                self._linking_paces[name].wait(rows, backlog)

    def _start_on(self, table: Snapshot, snapshot: Snapshot, old_count: int) -> None:
        """Do the work that is due on one table, or leave it to a thread."""
        name = table.settings.name
        if self._plan(snapshot, self._set_aside(), in_background=False, only=name):
            is_small = sum(map(policy.cost, table.flushed)) <= SMALL_INDEX_BYTES
            if is_small or table.count > 2 * old_count:  # The write is most of the table.
                self._work(in_background=False, only=name)
            elif self._plan(snapshot, self._set_aside(), in_background=True, only=name):
                self._start(table.settings)

    def _start(self, settings: Settings) -> None:
        # Numba compiles one thing at a time, so a later write could wait on a job, with the lock.
        warm_for_writes(settings, insist=True)
        with self._planning:
            self._threads = self._running()
            if len(self._threads) >= THREADS:
                return
            # Python waits for it at exit: a daemon would be torn down in the middle of a kernel.
            thread = threading.Thread(
                target=self._work_in_background, name="annidx merger", daemon=False
            )
            self._threads.append(thread)
            # Finding BLAS for the first time can deadlock beside an import, so it is done here.
            find_blas()
            with suppress(RuntimeError):
                thread.start()
        if thread.ident is None:  # The system has no thread to give.
            self._work(in_background=False)

    def _backlog(self, name: str, measure: Callable[[Snapshot, list[Part]], float]) -> float:
        with suppress(AnnidxError):
            snapshot, aside = self._store.read().tables.get(name), self._set_aside()
            if snapshot is None:
                return 0.0
            # Rows cannot join a graph that is set aside, so waiting for them would not help.
            if snapshot.graph and snapshot.graph.layers[0].identity in aside:
                snapshot = replace(snapshot, graph=None)
            return measure(
                snapshot, [part for part in snapshot.flushed if part.identity not in aside]
            )
        return 0.0

    def _claim_all(self, claims: Claims, table: Snapshot) -> Snapshot | None:
        """Wait until no process is merging a table, then claim every segment. None if it is gone.

        The snapshot lacks only rows that came meanwhile. Only whoever has the first segment waits
        with claims in hand, so two such rebuilds never wait for each other.
        """
        mine: set[Hashable] = set()
        first = {part.identity for part in table.flushed}
        for attempt in count(1):
            found = self._store.read().tables.get(table.settings.name)
            if found is None or _role(snapshot := found) != _role(table):
                return None
            others = [part for part in snapshot.flushed if part.identity not in mine]
            mine.update(part.identity for part in others if claims.take(part.identity))
            taken = [part for part in others if part.identity not in mine]
            if not any(part.identity in first or part.segment.was_indexed for part in taken):
                break
            if snapshot.flushed[0] in taken:
                claims.close()
                mine.clear()
            if attempt % _POLLS_PER_LOOK_AT_THE_LOCK == 0:
                # A merge cannot end during a transaction, whose owner may be waiting for this call.
                with self._store.write(self._lock_timeout()):
                    pass
            sleep(_POLL_SECONDS)
        return replace(
            snapshot, flushed=tuple(part for part in snapshot.flushed if part not in taken)
        )

    # Jobs

    def _set_aside(self) -> set[Hashable]:
        now = monotonic()
        return {key for key, failure in self._failed.items() if failure.retry_at > now}

    def _plan(
        self,
        snapshot: Snapshot,
        excluded: set[Hashable],
        *,
        in_background: bool,
        only: str | None = None,
    ) -> Job | None:
        """The next job on any table, or only on the one with this name."""
        # What one writer leaves, the next must finish, or short-lived ones would never merge.
        running, closing = list(self._jobs.values()), self._is_closed and not self._inherited_work
        for name, table in snapshot.tables.items():
            if only in (None, name) and (
                job := jobs.next_job(
                    table, running, excluded, in_background=in_background, closing=closing
                )
            ):
                return job
        return None

    def _work_in_background(self) -> None:
        with blas_limited(1):  # OpenBLAS can hang if a thread forks while its own are busy.
            self._work(in_background=True)

    @interruptible
    def _work(self, *, in_background: bool, only: str | None = None) -> None:
        taken: set[Hashable] = set()
        while not self._is_stopped:
            job = None
            try:
                with self._claiming() as claims:
                    with self._planning:
                        snapshot, excluded = self._store.read(), taken | self._set_aside()
                        job = self._plan(snapshot, excluded, in_background=in_background, only=only)
                        if not job:
                            return
                        self._jobs[claims] = job
                    if lost := [identity for identity in job.claims if not claims.take(identity)]:
                        taken.update(lost)
                    else:
                        self._run(
                            claims, job, snapshot.tables[job.table], in_background=in_background
                        )
            except LockTimeoutError:
                return  # The writer that has the lock will find the work still due.
            except Exception as error:
                self._report(error, job)
                if not job:
                    return

    def _run(self, claims: Claims, job: Job, planned: Snapshot, *, in_background: bool) -> None:
        before, started = self._store.read().tables.get(job.table), monotonic()
        current = {part.segment.version: part for part in before.flushed} if before else {}
        if (
            before is None
            or (job.files and graph_version(before) != graph_version(planned))
            or any(part.segment.version not in current for part in job.parts)
        ):
            claims.close()
            self._sweep()
            return
        parts = [current[part.segment.version] for part in job.parts]
        after = job.run(before, parts, claims.write_arrays)
        pace = (self._merging_paces if job.is_merge else self._linking_paces)[job.table]
        pace.record(policy.rows_of(parts), monotonic() - started)
        self._publish(claims, before, after, in_background=in_background)

    @contextmanager
    def _claiming(self) -> Iterator[Claims]:
        claims = self._store.claims()
        try:
            with claims, self._store.spilling():
                yield claims
        except BaseException:
            self._sweep()
            raise
        finally:
            self._jobs.pop(claims, None)

    def _sweep(self) -> None:
        """Every write removes what is no longer claimed. If the lock is taken, its holder will."""
        with suppress(AnnidxError), self._store.write(0):
            pass

    def _publish(
        self, claims: Claims, before: Snapshot, after: Snapshot, *, in_background: bool
    ) -> bool:
        """Whether the rebuild still applied. One in the background outwaits any transaction."""
        store, started = self._store, monotonic()
        while True:
            try:
                # The claims end under the lock, so that this write sweeps what it has replaced.
                timeout = _PUBLISHING_SECONDS if in_background else self._lock_timeout()
                with store.write(timeout, lambda *_: claims.close()) as draft:
                    now = draft.snapshot.tables.get(before.settings.name)
                    merged = now and rebased(before, after, now)
                    if merged is None or not claims.are_in(store.path):
                        claims.close()
                        return False
                    draft.snapshot = draft.snapshot.with_table(merged)
                return True
            except LockTimeoutError:
                is_awaited = self._is_closed or not threading.main_thread().is_alive()
                waited = monotonic() - started
                if not in_background or (
                    is_awaited and waited > min(store.lock_timeout, LOCK_TIMEOUT)
                ):
                    raise

    def _report(self, error: Exception, job: Job | None) -> None:
        """Set aside for a while the job's graph, or else its segments: the old ones, if any."""
        # A handler may keep the record, which must not keep the merge's memory and files.
        _log.error("a merge of %s failed, and nothing is lost", str(self), exc_info=error)
        clear_our_frames(error)
        failure = _Failure(f"{type(error).__name__}: {error}", monotonic() + RETRY_SECONDS)
        parts = job.parts if job else []
        old = [part.identity for part in parts if part.segment.has_current_kind]
        blamed = (job and job.files) or old or [part.identity for part in parts]
        with self._planning:
            kept = self._set_aside()
            recent = {key: earlier for key, earlier in self._failed.items() if key in kept}
            self._failed = recent | dict.fromkeys(blamed, failure)
            self._failures += 1


def _role(table: Snapshot) -> tuple[str, bool]:
    return table.settings.name, table.settings.holds_items


def _flushed(snapshot: Snapshot) -> list[Part]:
    return [part for table in snapshot.tables.values() for part in table.flushed]


def _after_fork() -> None:
    for merger in _mergers:
        merger._start_afresh()


register_at_fork(after_in_child=_after_fork)
