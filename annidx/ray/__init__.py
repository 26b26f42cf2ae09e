"""An index in shards, built and searched on the Ray cluster that the caller has connected to."""

from annidx.errors import needs_extra

with needs_extra("ray"):
    from annidx.ray.building import build
    from annidx.ray.sharded import ShardedIndex
    from annidx.ray.sharded import open as open

# `open` is left out, so that `import *` leaves the built-in alone.
__all__ = ["ShardedIndex", "build"]
