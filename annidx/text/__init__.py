"""Text search: the analyzer, the postings of a segment, and the best documents by BM25."""
