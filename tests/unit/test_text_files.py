"""YAML as people save it, and YAML that would never finish loading."""

from pathlib import Path

import pytest

from flagprof import FlagprofError
from flagprof.config import compose

TOP = "defaults:\n  - extra: one\n  - _self_\nprofile: true\nprofile_step_start: 3\nprofile_ranks: [7]\n"
INCLUDED = "# @package _global_\nprofile_dir: résultats 1\n"
SAVED = {
    "plain": lambda text: text.encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "tabs": lambda text: text.replace("start: 3", "start:\t3\t# three").replace("true", "true\t").encode(),
    "quoted": lambda text: text.replace("3", '"3"').replace("true", "'True'").encode(),
    "yes and a scalar": lambda text: text.replace("true", "yes").replace("[7]", "7").encode(),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_every_way_of_saving_gives_the_same_settings(save):
    folder = Path("mes données")
    (folder / "extra").mkdir(parents=True)
    (folder / "job.yaml").write_bytes(save(TOP))
    (folder / "extra" / "one.yaml").write_bytes(save(INCLUDED))
    tree, settings = compose.load(folder / "job.yaml")
    assert settings == {"profile": True, "profile_step_start": 3, "profile_ranks": "7", "profile_dir": "résultats 1"}
    assert tree.get("profile_dir") == "résultats 1"


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(12))
REFUSED = {
    "not tabs": b"train:\n\tprofile: true\n",
    "line 2, is not UTF-8": "a: 1\nb: é".encode("latin-1"),
    "line 3, is not UTF-8": b"\xef\xbb\xbfa: 1\nb: 2\n\xe9: 3",
    "no-break space": "train:\n\u00a0\u00a0profile: true".encode(),
    "octal": b"profile_step_start: 010",
    "duplicate key": b"profile: true\nprofile: false",
    "aliases are expanded": LAUGHS.encode(),
    "holds itself": b"a: &a [*a]",
    "levels deep": b"a: " + b"[" * 100_000,
    "4 MiB": b"#" * (5 << 20),
    "limit of 1,000,000 ranks": b"profile_ranks: 0-9000000000",
    "not keys and values": b"7",
}


@pytest.mark.parametrize("cause", REFUSED)
@pytest.mark.parametrize("name", ["job.yaml", "included.yaml"])
def test_what_cannot_be_read_names_the_cause(cause, name):
    Path("job.yaml").write_text("defaults: [included, _self_]")
    Path(name).write_bytes(REFUSED[cause])
    with pytest.raises(FlagprofError, match=cause):
        compose.load(Path("job.yaml"))


def test_a_comment_full_of_tabs():
    Path("a.yaml").write_text("profile: true # a" + "\t" * 100_000 + "b\n")
    assert compose.load(Path("a.yaml"))[1] == {"profile": True}


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("profile_dir: " + "${" * 2000 + "a" + "}" * 2000, "levels deep"),
        ("other: '" + "${oc.env:A," * 500 + "a" + "}" * 500 + "'", "levels deep"),
        ("other: '${a:" + "[" * 500 + "]" * 500 + "}'", "levels deep"),
        ("other: " + "${a}" * 20_000, "interpolations"),
        (
            "v0: a\n" + "".join(f"v{n + 1}: ${{v{n}}}${{.v{n}}}\n" for n in range(30)) + "profile_dir: ${v30}",
            "interpolations",
        ),
    ],
    ids=["keys", "resolvers", "lists", "many", "doubling"],
)
def test_interpolations_that_would_never_finish(text, phrase):
    Path("a.yaml").write_text(text)
    with pytest.raises(FlagprofError, match=phrase):
        compose.load(Path("a.yaml"))
