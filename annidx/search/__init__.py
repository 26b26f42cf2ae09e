"""A request on a snapshot: its plan, running that for one query or a batch, and the results."""
