"""An index behind HTTP: `create_app` makes the application, and `serve` runs it."""

from annidx.errors import needs_extra

with needs_extra("server"):
    from annidx.server.app import create_app
    from annidx.server.launch import serve

__all__ = ["create_app", "serve"]
