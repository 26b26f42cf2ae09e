"""The bytes on disk, and the only importer of lmdb and msgpack. See docs/storage.md."""
