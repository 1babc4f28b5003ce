"""Text from files, made safe to print."""


def printable(text: str) -> str:
    """Escapes control characters, which a terminal would obey."""
    return text if text.isprintable() else ascii(text)
