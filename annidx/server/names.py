"""The names of collections. Each is also the name of a folder, on any system."""

import re

LONGEST = 128
RULE = (
    f"a collection's name has 1 to {LONGEST} lower-case letters, digits, dots, hyphens and "
    "underscores; it starts with a letter or digit, does not end with a dot, and is no name "
    "that Windows reserves, such as con"
)

# Without capitals or other scripts, no file system takes two names for the same.
_START = re.compile(rf"[a-z0-9][a-z0-9._-]{{0,{LONGEST - 1}}}")
_RESERVED = re.compile(r"(con|prn|aux|nul|com[0-9]|lpt[0-9])(\..*)?|.*\.")


def is_name(text: str) -> bool:
    return bool(_START.fullmatch(text)) and not _RESERVED.fullmatch(text)


def is_prefix(text: str) -> bool:
    """Whether some name starts with it."""
    return not text or bool(_START.fullmatch(text))
