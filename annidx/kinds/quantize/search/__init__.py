"""The search of a tree of codes, which every kind for many dimensions shares.

`branches` finds leaves, and `leaves` scans their coarse codes by `blocks` to collect candidates.
`refine` takes those through the `levels`, and reranks the few that remain by true distances. A
node stores its children's means just as a leaf stores rows.
"""
