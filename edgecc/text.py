"""Showing text that came from a user's files."""


def printable(text: object) -> str:
    """The text with control characters spelled out, so that a name cannot steer the terminal."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in str(text))
