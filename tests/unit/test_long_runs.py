"""A watched rank's steps are kept as columns. They must say what its records say, one by one."""

import json
import random
import sys
from pathlib import Path

import pytest

from flagprof.analysis import between
from flagprof.analysis.narrowing import narrow
from flagprof.load.loader import load
from flagprof.load.options import LoadOptions
from flagprof.model.records import DeviceRecord, StepRecord
from flagprof.model.step import Step
from flagprof.output import json as json_output
from flagprof.store import record_log
from flagprof.store.ascend import PYTHON_NOTE
from flagprof.store.records import decode_lines, encode_lines
from large_runs import write_watched, write_windows
from support import run as run_process
from synthetic import steady

ODD_LINES = [
    b'{"record": "step", "step": 3, "sta',
    b"",
    b"\0\0\0",
    b'{"record": "from the future", "step": 3}',
    b'{"record": "step", "step": true, "start_ns": 1, "host_ns": 1}',
    b'{"record": "step", "step": 4, "start_ns": 1, "host_ns": 1e400}',
    b'{"record": "step", "step": 5, "start_ns": 1, "host_ns": 100000000000000000000}',
    b'{"record": "step", "step": 6, "start_ns": 1, "host_ns": 7, "boot_ns": "soon"}',
    b'{"record": "step", "step": 7, "start_ns": 1, "host_ns": 7, "inside_ns": {"forward": 1.5}}',
    b'{"record": "device", "step": 7}',
]


def random_lines(seeded):
    def times(*names):
        return {name: seeded.randrange(60) for name in seeded.sample(names, seeded.randrange(len(names) + 1))} or None

    lines = []
    step = now = 0
    for _ in range(seeded.randrange(1, 120)):
        step = seeded.choices([step + 1, step + 3, max(step - 4, 0)], [20, 1, 1])[0]
        now += seeded.randrange(90, 250)
        boot_ns = seeded.choice([now, now, None])
        inside_ns = times("forward", "backward", "checkpoint")
        before_ns = times("logging", "data", "other")
        records = [StepRecord(step, 2 * now, boot_ns, 100, None, inside_ns, before_ns, 5, seeded.choice([0, None]))]
        if seeded.random() < 0.3:
            records.append(DeviceRecord(step, times("forward", "other") or {}, 9, seeded.choice([None, 2**40])))
        lines += encode_lines(records).splitlines()
        if seeded.random() < 0.03:
            lines.append(seeded.choice(ODD_LINES))
    return lines


def one_by_one(lines):
    records, damaged = decode_lines(lines)
    timed = {each.step: each for each in records if isinstance(each, StepRecord)}
    on_device = {each.step: each for each in records if isinstance(each, DeviceRecord)}
    steps = []
    for number, record in sorted(timed.items()):
        steps.append(Step(number, record.host_ns, record=record, device=on_device.get(number)))
        if number - 1 in timed:
            steps[-1].before_ns = record.gap_since(timed[number - 1])
            steps[-1].gap_parts = record.before_ns
    return steps, damaged


@pytest.mark.parametrize("seed", range(30))
def test_columns_give_the_steps_of_the_records(monkeypatch, seed):
    seeded = random.Random(seed)
    monkeypatch.setattr(record_log, "_PIECE_BYTES", seeded.choice([50, 700, 10**6]))
    lines = random_lines(seeded)
    write_watched(Path("run"), 0, phases=False)
    (folder,) = Path("run/run").iterdir()
    (folder / "steps.jsonl").write_bytes(b"".join(line + seeded.choice([b"\n", b"\r\n"]) for line in lines))
    expected, damaged = one_by_one(lines)

    run = load(Path("run"), LoadOptions())
    (rank,) = run.ranks
    assert list(rank.steps) == expected
    assert any("unreadable lines" in warning for warning in rank.warnings) == (damaged > 0)
    assert between.of_steps(rank.steps) == between.of_steps(expected)
    middle = expected[len(expected) // 2].step
    assert list(narrow(run, None, f"0-{middle}").ranks[0].steps) == [each for each in expected if each.step <= middle]


def test_many_windows_are_cut_to_the_last_and_the_most_unusual(cli):
    write_windows(steady().write(), Path("run"), 6000)
    (folder,) = Path("run/run").iterdir()
    (folder / "step2500.parquet").unlink()
    rows = [line.split() for line in cli("steps", "run").stdout.splitlines()]
    shown = {int(row[0]): row[-1] for row in rows if row and row[0].isdigit() and row[1] in ("2", "-")}
    assert len(shown) == 21
    assert (shown[2500], shown[5900], shown[5999]) == ("lossy", "complete", "watched")
    assert len(cli("steps", "run", "--top", 0).stdout.splitlines()) > 6000

    printed = cli("steps", "run", "--json").stdout
    document = json.loads(printed)
    assert printed == json.dumps(document, indent=1) + "\n"
    assert [step["step"] for step in document["ranks"][0]["steps"]] == list(range(6000))


LISTINGS = """import sys, flagprof
listed = []
sys.addaudithook(lambda event, arguments: event in ("os.scandir", "os.listdir") and listed.append(str(arguments[0])))
flagprof.steps(sys.argv[1])
print(sum("rank0-attempt0" in path for path in listed))"""


@pytest.mark.parametrize("notes", [{}, {PYTHON_NOTE: "python"}], ids=["torch", "ascend"])
def test_more_windows_do_not_have_their_folder_listed_more_often(notes):
    listings = []
    for steps in (200, 3000):
        write_windows(steady().write(), Path(f"run{steps}"), steps)
        (path,) = Path(f"run{steps}").rglob("manifest.json")
        manifest = json.loads(path.read_text())
        for capture in manifest["captures"]:
            capture["notes"] = notes
        path.write_text(json.dumps(manifest))
        listings.append(int(run_process(sys.executable, "-c", LISTINGS, f"run{steps}").stdout))
    assert 0 < listings[0] == listings[1]


@pytest.mark.parametrize("items", [[], [{"a_ns": 1.4, "b": []}], [{"path": "caf\udce9"}, {"nested": {"c": [2.0, {}]}}]])
def test_json_in_pieces_is_the_same_text(items):
    streamed = "".join(json_output.pieces({"total_ns": 2.6, "items": iter(items), "last": None}))
    assert streamed == json_output.dumps({"total_ns": 2.6, "items": items, "last": None})


def test_chosen_steps_have_their_own_totals(cli):
    write_windows(steady().write(), Path("run"), 300)
    (rank,) = cli("steps", "run", "--step", "99-200", "--json").json["ranks"]
    assert (len(rank["steps"]), rank["kernels"], rank["kernel_ns"]) == (102, 4, 240_000)
    watched = cli("steps", "run", "--step", 5, "--json", "--check")
    assert (watched.returncode, watched.json["ranks"][0]["kernels"], watched.json["breakdown"]) == (3, None, None)
