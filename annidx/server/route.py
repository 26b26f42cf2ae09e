"""How a JSON request becomes a call, and the call's result or error a reply.

FastAPI's own handler parses on the event loop, checks the reply against its model and echoes bad
input, at several times the cost of a search. Here FastAPI only routes and documents.
"""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Annotated, Any, get_type_hints

from fastapi import Depends, Request
from fastapi.routing import APIRoute
from starlette.types import Receive, Scope, Send

from annidx.server.bodies import Body
from annidx.server.encoding import encode
from annidx.server.job import CrowdedError, Encoded, Job
from annidx.server.memory import Memory
from annidx.server.parsing import parse
from annidx.server.refusals import busy
from annidx.server.sites import Site
from annidx.server.transfer import JSON, read_body, send_reply
from annidx.server.turns import Turns

WAIT_SECONDS = 60.0

OwnJob = Annotated[Job, Depends(lambda: None)]
"""For a route's parameter, which the OpenAPI document is to leave out."""

Work = Callable[[Job], Encoded]


@dataclass(frozen=True)
class Lane:
    """What some routes share."""

    site: Site
    threads: Executor
    turns: Turns | None
    """For the requests of collections."""
    memory: Memory
    patience: float
    """The seconds from a request's arrival within which its work must begin."""
    writes: bool

    async def exchange(
        self, work: Work, media_type: bytes, scope: Scope, receive: Receive, send: Send
    ) -> None:
        job = Job(self.memory, monotonic() + self.patience)
        job.target = self.site.target(scope, self.writes)
        try:
            await read_body(scope, receive, job, media_type)
            reply = await (self._write(job, work, receive) if self.writes else self._do(job, work))
            await send_reply(send, reply, job, media_type)
        finally:
            job.end()

    async def _do(self, job: Job, work: Work) -> Encoded:
        while isinstance(outcome := await self._start(job, work), CrowdedError):
            await job.for_work.wait_for(2 * job.needed, job.deadline)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _start(self, job: Job, work: Work) -> Awaitable[Encoded | Exception]:
        if self.turns is None:
            return asyncio.get_running_loop().run_in_executor(self.threads, job.run, work)
        run = partial(job.run, work)
        return asyncio.wrap_future(self.turns.submit(job.target.name, run, len(job.body)))

    async def _write(self, job: Job, work: Work, receive: Receive) -> Encoded:
        """Until the write has the lock, its deadline or its client's leaving calls it off."""

        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                await asyncio.sleep(0)
            job.withdraw()

        tasks = asyncio.create_task(watch()), asyncio.create_task(self._do(job, work))
        try:
            left = job.deadline - monotonic()
            await asyncio.wait(tasks, timeout=left, return_when=asyncio.FIRST_COMPLETED)
            if not tasks[1].done() and job.withdraw():
                raise busy(f"other writes kept the index for {self.patience:g} s")
            return await tasks[1]
        finally:
            for task in tasks:
                task.cancel()


def json_route(lane: Lane, *, opens: bool = True) -> type[APIRoute]:
    """A class of routes whose functions take any `Body` as `body`, and their `OwnJob` as `job`.

    If the route `opens` its index, that is the job's `index` until the reply has been encoded.
    """

    def work_of(endpoint: Callable[..., Any]) -> Work:
        model = get_type_hints(endpoint).get("body")

        def answer(job: Job) -> Encoded:
            body = parse(model or Body, job)
            return encode(endpoint(body, job) if model else endpoint(job), job)

        return with_index(answer) if opens else answer

    return lane_route(lane, JSON, work_of)


def with_index(work: Work) -> Work:
    def opened(job: Job) -> Encoded:
        with job.target.opened() as job.index:
            return work(job)

    return opened


def lane_route(
    lane: Lane, media_type: bytes, work_of: Callable[[Callable[..., Any]], Work]
) -> type[APIRoute]:
    class LaneRoute(APIRoute):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options)
            self.app = partial(lane.exchange, work_of(self.endpoint), media_type)

        def get_route_handler(self) -> Callable[[Request], Any]:
            """For another router that includes this route. FastAPI only calls a response."""

            async def handle(request: Request) -> Any:
                return self.app

            return handle

    return LaneRoute
