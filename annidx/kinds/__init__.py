"""The index types, and the contract that they share."""
