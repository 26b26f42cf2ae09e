"""A tree of compact codes with safe lower bounds, which `cluster` and `flat` both search.

Rows are mapped into a Euclidean space and rotated so that the first coordinates matter most
(`space`). Those, the *head*, are stored in 4 bits each, relative to the row's leaf; further ones
follow in *lines* of 8 bits each, and what is left, the *tail*, is known only by its norm
(`layout`). A search scans heads, takes the survivors through the lines, and computes true
distances for the few that remain. A node stores its children's means just as a leaf stores rows.
"""
