"""Sizes past which a call is refused. Those of payloads and filters are in `annidx.payloads`."""

MAX_DIM = 65_536
MAX_MAGNITUDE = 1e150
"""Sums of MAX_DIM squares of such values still fit a float64."""
MAX_SPARSE_DIM, MAX_NONZEROS = 1 << 32, 1 << 20
MAX_TOKENS, MAX_TOKEN_VALUES = 1 << 14, 1 << 24
"""In one multi-vector. So many products of the largest values still fit a float64."""
MIN_DIRECTED = 1e-150
"""Under cosine, the length of the shortest sparse vector or token, whose square fits a float64."""
MAX_ID_BYTES = 4096
MAX_INT_ID = 2**63 - 1
MAX_RESULT_ITEMS = 200_000_000
"""Over all the queries of one call."""
MAX_LISTED, MAX_ITERATED = 100_000_000, 10_000_000
"""Ids to look up in one call: in a collection, and from an iterator, which may have no end."""
MAX_TEXT_QUERIES = 1_000_000
MAX_OFFSET = 1_000_000
MAX_DIVERSE_DEPTH = 10_000
MAX_EXCLUDED = 10_000_000
"""Ids, over all the queries of one call."""
MAX_VECTOR_FIELDS, MAX_FIELD_NAME_CHARACTERS = 64, 255
MAX_TEXT_FIELDS = 64
MIN_FIELD_WEIGHT, MAX_FIELD_WEIGHT = 0.001, 1000
MAX_PHRASE_WORDS = 1024
MAX_QUERY_CHARACTERS = 100_000
MAX_QUERY_WORDS = 1024
"""Distinct ones."""
