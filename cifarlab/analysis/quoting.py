"""Writing values so that bash and PowerShell both pass them on unchanged.

The two agree on '...' and "...", but not on any way to escape a character inside them, and Windows
PowerShell drops the double quotes within an argument.
"""

import re

QUOTES = "'\"\u2018\u2019\u201a\u201b\u201c\u201d\u201e"  # PowerShell takes the curly ones for quotes too.


def shell_word(text: str) -> str | None:
    """One argument of a command; None if no spelling of it suits both shells."""
    if re.fullmatch(r"[\w./:=+-]+", text, re.ASCII):
        return text
    is_plain = text and text.isprintable() and not text.endswith("\\") and set(text).isdisjoint(QUOTES)
    return f"'{text}'" if is_plain else None


def python_string(text: str) -> str:
    """A literal that can stand between a command's double quotes."""
    return f"'{''.join(map(_character, text))}'"


def _character(character: str) -> str:
    if character.isprintable() and character not in f"{QUOTES}$`!\\":
        return character
    return f"\\x{ord(character):02x}" if character.isascii() else ascii(character)[1:-1]
