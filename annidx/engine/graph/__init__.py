"""The one proximity graph of an index of the kind `graph`, which spans its segments.

`stored` has its files, `view` readies it for a snapshot's searches, and `upkeep` builds, extends,
repairs and calibrates it.
"""
