"""That a printed command reaches the program word for word."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from agriuq import shell
from agriuq.shell import command_line, quote_for_cmd

WORDS = [
    "",
    "plain/run_2.tif",
    "my field",
    "Ann's trial (2026)",
    "a&b|c<d>e^f;g,h",
    "$HOME `id` $(id) *.tif ~ #1",
    "100% %PATH% 5%%",
    'data.labels="C:\\my data\\"',
    'say \\"no\\\\" & "yes"',
    "C:\\my data\\",
    "C:\\data\\%PATH%\\",
    "--corners=-1.5,2",
    "Güttingen 麦",
]


def random_words():
    random = np.random.default_rng(0)
    letters = [*" \t\\\"'%^&|<>()$;=*", "PATH", "é"]
    return ["".join(random.choice(letters, random.integers(1, 9))) for _ in range(400)]


def after_cmd(line):
    """The line that an interactive cmd.exe hands to a program, by the rules of `cmd /?`.

    Variables are expanded first, in quotes too. Outside quotes, ^ escapes the next character.
    """
    line = re.sub("%PATH%", "expanded", line, flags=re.IGNORECASE)
    passed, is_quoted, characters = [], False, iter(line)
    for character in characters:
        is_quoted ^= character == '"'
        assert is_quoted or character not in "&|<>()", f"cmd.exe acts on {character} in {line}"
        passed.append(next(characters) if character == "^" and not is_quoted else character)
    return "".join(passed)


def as_argv(line):
    """The arguments of a line, by Microsoft's "Parsing C command-line arguments"."""
    words, word, is_quoted, place = [], None, False, 0
    while place < len(line):
        if quote := re.match(r'(\\*)"', line[place:]):
            pairs, is_escaped = divmod(len(quote[1]), 2)
            word, place = (word or "") + "\\" * pairs, place + quote.end()
            if is_escaped:
                word += '"'
            elif is_quoted and line[place:].startswith('"'):
                word, place = word + '"', place + 1
            else:
                is_quoted = not is_quoted
            continue
        if is_quoted or line[place] not in " \t":
            word = (word or "") + line[place]
        elif word is not None:
            words, word = [*words, word], None
        place += 1
    return words if word is None else [*words, word]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('"a b c" d e', ["a b c", "d", "e"]),
        (r'"ab\"c" "\\" d', ['ab"c', "\\", "d"]),
        (r'a\\\b d"e f"g h', [r"a\\\b", "de fg", "h"]),
        (r"a\\\"b c d", [r"a\"b", "c", "d"]),
        (r'a\\\\"b c" d e', [r"a\\b c", "d", "e"]),
        ('a"b"" c d', ['ab" c d']),
    ],
)
def test_the_oracle_reads_microsofts_examples(line, expected):
    assert as_argv(line) == expected


def test_cmd_hands_each_word_on_unchanged():
    words = [*WORDS, *random_words()]
    assert as_argv(after_cmd(" ".join(map(quote_for_cmd, words)))) == words


def test_windows_gets_the_quotes_of_cmd(monkeypatch):
    monkeypatch.setattr(shell, "os", SimpleNamespace(name="nt"))
    line = command_line("agriuq", "info", r"C:\runs\a", r"C:\my runs\a", 2)
    assert line == r'agriuq info C:\runs\a "C:\my runs\a" 2'


@pytest.mark.skipif(os.name == "nt" or not shutil.which("sh"), reason="there is no POSIX shell")
def test_sh_hands_each_word_on_unchanged(tmp_path):
    words = [*WORDS, "two\nlines", *random_words()]
    echo = sys.executable, "-X", "utf8", "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"
    line = command_line(*echo, *words, Path("a b"), 0.5)
    printed = subprocess.check_output(["sh", "-c", line], cwd=tmp_path)
    assert json.loads(printed) == [*words, "a b", "0.5"] and not list(tmp_path.iterdir())


def test_a_name_that_is_not_utf8_can_be_printed():
    assert b"caf" in command_line("caf\udce9").encode()
