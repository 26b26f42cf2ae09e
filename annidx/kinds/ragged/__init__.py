"""What sparse and multi-vector fields share: rows of different lengths, and their kinds."""
