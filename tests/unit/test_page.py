"""A page has the same text in a log as in a terminal, where it has styles too."""

import re

from flagprof.output.text import Page

STYLE = re.compile("\x1b\\[[0-9;]*m")


def shown(capsys):
    page = Page()
    page.line("[red]rank 0[/red]\x1b", "lossy")
    page.table(["step", "verdict"], [["10", "complete"]])
    return capsys.readouterr().out


def test_only_a_terminal_gets_styles(capsys, monkeypatch):
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "NO_COLOR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    log = shown(capsys)
    assert log == "[red]rank 0[/red]\\x1b\n  step  verdict\n    10  complete\n"
    monkeypatch.setenv("FORCE_COLOR", "1")
    styled = shown(capsys)
    assert styled != log == STYLE.sub("", styled)
