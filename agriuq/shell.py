"""Writing a command so that a user can paste it into the shell of this computer."""

import os
import re
import shlex

from agriuq.errors import printable

_PLAIN_ON_WINDOWS = re.compile(r"[\w\-+./\\:=]+")


def command_line(*words: object) -> str:
    """Return the words as one line for a POSIX shell or, on Windows, for cmd.exe."""
    quote = quote_for_cmd if os.name == "nt" else shlex.quote
    return printable(" ".join(quote(str(word)) for word in words))


def quote_for_cmd(word: str) -> str:
    """Return a word as cmd.exe must be given it, for a program to receive it unchanged."""
    if _PLAIN_ON_WINDOWS.fullmatch(word):
        return word
    # cmd.exe expands %NAME% even within quotes, so a percent sign is escaped outside them.
    return "^%".join(_in_quotes(part) for part in word.split("%"))


def _in_quotes(text: str) -> str:
    """Return text in double quotes, with any backslashes before a quote doubled."""
    doubled = re.sub(r'(\\+)(?="|\Z)', r"\1\1", text)
    return '"' + doubled.replace('"', '""') + '"'
