"""Warnings about results that are right as asked, but are easily misread."""

import inspect
import warnings


def caution(message: str) -> None:
    """Warn at the line that called into annidx, however deep the call has gone."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "annidx":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
