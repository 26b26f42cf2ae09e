"""A proximity graph over compressed codes, which finds most neighbours and proves nothing.

`space` turns rows and queries into points, and `layout` describes how a node stores its point and
its edges. `encode` writes those and `estimate` reads them. `build` makes a graph in bulk, `insert`
adds to it and `repair` removes from it, and each lets `prune` choose the edges. The nodes lie in
`layers`. `walk` is the search, `calibration` learns its budget, and `graph` is the way in.
"""
