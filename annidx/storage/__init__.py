"""The bytes on disk, and the only importer of lmdb and msgpack.

docs/internals/storage.md has the format.
"""
