"""Hooks around `fork`. Every kernel's cache stamp covers this file, so it holds nothing else."""

import os
from collections.abc import Callable

register_at_fork: Callable[..., None] = getattr(os, "register_at_fork", lambda **_: None)
"""That of `os`. Where processes cannot fork, there is nothing to register."""
