"""Keyword search: words, their postings in a segment, and the best documents by BM25."""
