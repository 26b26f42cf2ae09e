"""The routes that list, make and delete collections. OpenAPI shows their docstrings."""

from typing import Any

from fastapi import Request

from annidx.server import bodies, service
from annidx.server.collection_folder import CollectionFolder
from annidx.server.guard import GRANT
from annidx.server.refusals import blaming
from annidx.server.route import OwnJob


class CollectionRoutes:
    def __init__(self, folder: CollectionFolder) -> None:
        self._folder = folder

    def list_collections(self, request: Request) -> bodies.CollectionNames:
        """The names of the collections that this token may use, in order."""
        return {"collections": self._folder.list(request.scope[GRANT].covers)}

    def create_collection(self, body: bodies.Create, job: OwnJob) -> dict[str, Any]:
        """Make an empty collection. Answers as its /info does."""
        settings = body.model_dump(exclude_none=True)
        settings["id_type"] = int if body.id_type == "int" else str
        job.begin_write()
        with blaming("exist_ok"):
            self._folder.create(job.target.name, settings)
        with job.target.opened() as index:
            return service.info(index, job.target)

    def delete_collection(self, job: OwnJob) -> bodies.DeletedCollection:
        """Remove a collection and its files."""
        job.begin_write()
        self._folder.delete(job.target.name)
        return {"deleted": job.target.name}

    async def server_health(self) -> bodies.Health:
        """Answers if the server runs. No collection's state changes that."""
        return {"status": "ok"}
