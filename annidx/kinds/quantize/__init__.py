"""Compact codes for rows, and the bounds that they give. `search` walks a tree of them.

Rows are mapped into a Euclidean space and rotated so that the first coordinates matter most
(`transform`). Those are stored in 4 bits each, relative to the row's leaf: the *coarse code*.
Further ones follow in *levels* of 8 bits each, and what is left is known only by its *rest norm*
(`layout`). `spec` chooses how many of each pay.
"""
