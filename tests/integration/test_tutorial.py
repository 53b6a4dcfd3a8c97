"""The tutorial and the README's job are taken from the pages themselves, so that the pages cannot go stale."""

import os
import re
import shlex
from pathlib import Path
from typing import NamedTuple

from support import ROOT, flagprof

LEFT_OUT = "..."

# What differs from one run or machine to the next, and what takes its place on both sides of the comparison.
VARYING = {
    r"\d{8}-\d{6}-[0-9a-f]{6}": "RUN",
    r"^(\w+): .*?(\d+ more operators).*": r"\1: \2",  # The rest of a diff's first line follows from the times.
    r"^wall ms .*": "wall ms",
    r"[-+]?\d[\d,]*\.\d+": "TIME",
}

# With these, no row of a diff is hidden for being small, and the times cannot outvote the count.
REGARDLESS_OF_TIMES = ["--top=0", "--wall-threshold=inf"]


class Block(NamedTuple):
    language: str
    text: str


def fenced_blocks(page):
    found = re.findall(r"^```(\w*)\n(.*?)^```$", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    return [Block(language, text) for language, text in found]


def save_files(blocks):
    """A block that is a file has the file's name in a comment on its first line."""
    for block in blocks:
        if block.language in ("python", "yaml"):
            name = block.text.splitlines()[0].removeprefix("# ")
            Path(name).write_text(block.text)


def stable_lines(output):
    lines = []
    for line in output.splitlines():
        line = " ".join(line.split())
        for pattern, replacement in VARYING.items():
            line = re.sub(pattern, replacement, line)
        lines.append(line)
    return lines


def output_of(*arguments):
    """Both streams, with the folder and the host under the names that the page gives them."""
    result = flagprof(*arguments)
    assert result.returncode == 0, result.stderr
    output = result.stdout + result.stderr
    return output.replace(os.getcwd(), "/demo").replace(f", {os.uname().nodename}:", ", node1:")


def assert_printed(shown, printed):
    printed_lines = stable_lines(printed)
    for line in stable_lines(shown):
        pattern = ".*".join(re.escape(piece) for piece in line.split(LEFT_OUT))
        is_printed = any(re.fullmatch(pattern, each) for each in printed_lines)
        assert is_printed or not line, f"The page shows {line!r}, but the command printed:\n{printed}"


def test_the_tutorials_commands_print_what_it_shows():
    blocks = fenced_blocks("docs/tutorial.md")
    save_files(blocks)
    commands = [shlex.split(block.text) for block in blocks if block.language == "sh"]
    outputs = [block.text for block in blocks if block.language == "text"]
    assert [words[:2] for words in commands] == [["flagprof", verb] for verb in ("run", "run", "steps", "run", "diff")]

    for (_, verb, *arguments), shown in zip(commands, outputs, strict=True):
        printed = output_of(verb, *arguments)
        if verb == "diff":
            printed += output_of(verb, *arguments, *REGARDLESS_OF_TIMES)
        assert_printed(shown, printed)


def test_the_readmes_job_can_be_run(cli):
    save_files(fenced_blocks("README.md"))
    result = cli("run", "job.yaml", "--dry-run", "--json")
    assert (result.returncode, result.stderr) == (0, "")
    assert [rank["window"] for rank in result.json["ranks"]] == [{"start": 10, "end": 16}, None]
