"""A proximity graph over compressed codes, which finds most neighbours and proves nothing.

`space` turns rows and queries into points, and `layout` describes how a node stores its point and
its edges. `encode` writes those and `estimate` reads them. `walk` is the search, by which `build`
also finds each node's neighbours (`edges`), for `prune` to choose among. `graph` is the way in.
"""
