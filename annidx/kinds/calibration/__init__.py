"""Learning how much searching reaches each recall, and planning a search from that."""
