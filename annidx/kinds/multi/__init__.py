"""Rows of several tokens each, and the kind `tokens`, which searches them by MaxSim."""
