"""How a JSON request becomes a call, and the call's result or error a reply.

FastAPI's own handler parses on the event loop, checks the reply against its model and echoes bad
input, at several times the cost of a search. Here FastAPI only routes and documents.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Annotated, Any, get_type_hints

from fastapi import Depends, Request
from fastapi.routing import APIRoute
from starlette.types import Receive, Scope, Send

from annidx.server.encoding import encode
from annidx.server.job import CrowdedError, Encoded, Job
from annidx.server.memory import Memory
from annidx.server.parsing import parse
from annidx.server.refusals import busy
from annidx.server.transfer import read_body, send_reply

WAIT_SECONDS = 60.0

OwnJob = Annotated[Job, Depends(lambda: None)]
"""For a route's parameter, which the OpenAPI document is to leave out."""

_Work = Callable[[Job], Encoded]


@dataclass(frozen=True)
class Lane:
    """What some routes share."""

    threads: Executor
    memory: Memory
    patience: float
    """The seconds from a request's arrival within which its work must begin."""
    writes: bool

    async def exchange(self, work: _Work, scope: Scope, receive: Receive, send: Send) -> None:
        job = Job(self.memory, monotonic() + self.patience)
        try:
            await read_body(scope, receive, job)
            reply = await (self._write(job, work, receive) if self.writes else self._do(job, work))
            await send_reply(send, reply, job)
        finally:
            job.end()

    async def _do(self, job: Job, work: _Work) -> Encoded:
        run = asyncio.get_running_loop().run_in_executor
        while isinstance(outcome := await run(self.threads, job.run, work), CrowdedError):
            await job.for_work.wait_for(2 * job.needed, job.deadline)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def _write(self, job: Job, work: _Work, receive: Receive) -> Encoded:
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


def json_route(lane: Lane) -> type[APIRoute]:
    """A class of routes whose functions take a `Body` named `body`, and their `OwnJob`."""

    class JsonRoute(APIRoute):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options)
            model = get_type_hints(self.endpoint)["body"]

            def work(job: Job) -> Encoded:
                return encode(self.endpoint(parse(model, job), job), job)

            self.app = partial(lane.exchange, work)

        def get_route_handler(self) -> Callable[[Request], Any]:
            """For another router that includes this route. FastAPI only calls a response."""

            async def handle(request: Request) -> Any:
                return self.app

            return handle

    return JsonRoute
