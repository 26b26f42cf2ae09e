"""The structures that kinds are made of: how each is built, searched and checked."""
