"""What earlier releases stored still opens, whole, and so does what a later one may add.

`data/format1` was written by 26fa250, and its `answers.json` has the steps that 26fa250 read from each fixture.
`data/digest2` is the digest of `format1/run` in version 2.
`data/pipeline` is `scripts/pipeline.py` as two stages with two microbatches, with its digests alone.
"""

import gzip
import json
import shutil
from pathlib import Path

import pytest

from flagprof.store import manifest as manifest_format
from flagprof.store.folder import RankFolder
from support import DATA, assert_refused

FORMAT1 = DATA / "format1"
PIPELINE = DATA / "pipeline"
ANSWERS = json.loads((FORMAT1 / "answers.json").read_text())
RUN_DIRECTORIES = ["run", "cupti", "external", "watched", "watched_and_killed"]


def copy_fixture(name):
    copy = shutil.copytree if (FORMAT1 / name).is_dir() else shutil.copy
    return Path(copy(FORMAT1 / name, name))


def step_rows(cli, path):
    ranks = cli("steps", path, "--json").json["ranks"]
    rows = [step | {"rank": rank["rank"]} for rank in ranks for step in rank["steps"]]
    return [[row[column] for column in ANSWERS["columns"]] for row in rows]


def edit_json(path, change):
    compressed = path.suffix == ".gz"
    document = json.loads(gzip.decompress(path.read_bytes()) if compressed else path.read_bytes())
    change(document)
    data = json.dumps(document).encode()
    path.write_bytes(gzip.compress(data) if compressed else data)


@pytest.fixture
def folder():
    return next(copy_fixture("run").glob("*/*"))


@pytest.mark.parametrize("name", ANSWERS["steps"])
def test_format_1_gives_the_steps_that_it_gave_then(cli, name):
    assert step_rows(cli, FORMAT1 / name) == ANSWERS["steps"][name]


@pytest.mark.parametrize("name", ["run", "external", "watched"])
@pytest.mark.parametrize("without", [["*.parquet"], ["*.json.gz", "*.csv"]])
def test_either_the_digest_or_the_profilers_files_are_enough(cli, name, without):
    path = copy_fixture(name)
    removed = [file for pattern in without for file in path.rglob(pattern)]
    for file in removed:
        file.unlink()
    assert removed
    assert step_rows(cli, path) == ANSWERS["steps"][name]


@pytest.mark.parametrize("digest", [None, DATA / "digest2" / "rank0-step2.parquet"])
def test_a_digest_of_each_version_keeps_the_device_and_the_shapes(cli, folder, digest):
    next(folder.glob("*.json.gz")).unlink()
    if digest:
        shutil.copy(digest, folder)
    assert step_rows(cli, "run") == ANSWERS["steps"]["run"]
    (rank,) = cli("steps", "run", "--json").json["ranks"]
    assert (rank["device"], rank["completeness"], rank["warnings"]) == ("NVIDIA H200", "complete", [])
    rows = cli("kernels", "run", "--by", "operator", "--json").json["rows"]
    assert next(row["shapes"] for row in rows if row["name"] == "aten::mm") == [[256, 256], [256, 256]]


def test_a_baseline_of_format_1_equals_its_run(cli, folder):
    result = cli("diff", FORMAT1 / "baseline.json", "run", "--json").json
    assert result["metrics"].pop("between_ns")["delta"] is None, "that release did not store it"
    assert {metric["delta"] for metric in result["metrics"].values()} == {0}
    assert (result["metrics"]["kernels"]["base"], result["changes"], result["operators"]) == (11, [], [])


def test_a_stored_pipeline_keeps_its_messages_and_its_schedule(cli):
    rows = cli("collectives", PIPELINE / "run", "--json").json["collectives"]
    assert {(row["kind"], row["operation"], row["calls"], row["bytes"]) for row in rows} == {
        ("pipeline", "send", 2, 2048),
        ("pipeline", "recv", 2, 2048),
        ("world", "all_reduce", 1, 4),
    }
    answer = cli("ranks", PIPELINE / "run", "--json").json
    assert answer["pipeline"]["microbatches"] == 2
    assert [stage["bubble_share"] for stage in answer["stages"]] == pytest.approx([1 / 3] * 2, abs=0.01)


def test_a_pipelines_baseline_keeps_its_stages_and_its_traffic(cli):
    result = cli("diff", PIPELINE / "baseline.json", PIPELINE / "run", "--json").json
    assert [(stage["ranks"], stage["verdict"]) for stage in result["stages"]] == [
        ([0], "no_change"),
        ([1], "no_change"),
    ]
    assert {row["kind"]: row["base"]["bytes"] for row in result["communication"]} == {"pipeline": 4096, "world": 4}


@pytest.mark.parametrize("name", RUN_DIRECTORIES)
def test_a_manifest_is_written_as_format_1_wrote_it(name):
    folder = RankFolder(next((FORMAT1 / name).glob("*/rank0-*")))
    stored = folder.read_manifest_json()
    written = manifest_format.to_stored(folder.read_manifest())
    assert {key: written[key] for key in stored} == stored


@pytest.mark.parametrize("name", RUN_DIRECTORIES)
def test_unknown_fields_and_records_in_a_run_directory_are_passed_over(cli, name):
    def add_fields(manifest):
        plan = manifest["plan"]
        for part in (manifest, plan, plan["window"], plan["tool"], manifest["tool"], *manifest["captures"]):
            if part:
                part["later"] = {"nested": [1]}

    path = copy_fixture(name)
    before = cli("steps", path, "--json").json
    for manifest in path.glob("*/*/manifest.json"):
        edit_json(manifest, add_fields)
    for records in path.glob("*/*/steps.jsonl"):
        lines = [json.loads(line) | {"later": 1} for line in records.read_text().splitlines()]
        records.write_text("".join(json.dumps(line) + "\n" for line in [{"record": "stall", "age_ns": 5}, *lines]))
    assert cli("steps", path, "--json").json == before


def test_unknown_fields_in_a_baseline_are_passed_over(cli):
    def add_fields(baseline):
        (run,) = baseline["runs"]
        (rank,) = run["ranks"]
        for part in (baseline, run, rank, *rank["steps"], rank["steps"][0]["usage"]):
            part["later"] = [1]

    path = copy_fixture("baseline.json")
    before = cli("steps", path, "--json").json
    edit_json(path, add_fields)
    assert cli("steps", path, "--json").json == before


def test_unknown_fields_in_an_export_are_passed_over(cli):
    def add_fields(timeline):
        header = timeline["flagprofExport"]
        for part in (header, *header["ranks"], *header["ranks"][0]["steps"]):
            part["later"] = [1]

    path = copy_fixture("export.json.gz")
    before = cli("steps", path, "--json").json
    edit_json(path, add_fields)
    assert cli("steps", path, "--json").json == before


def test_what_a_baseline_lacks_is_null(cli):
    def remove_fields(baseline):
        for step in baseline["runs"][0]["ranks"][0]["steps"]:
            del step["wall_ns"], step["operators"]

    path = copy_fixture("baseline.json")
    edit_json(path, remove_fields)
    (rank,) = cli("steps", path, "--json").json["ranks"]
    assert {(step["kernels"], step["wall_ns"], step["operators"]) for step in rank["steps"]} == {(11, None, None)}


def test_a_baseline_without_its_caveats_is_not_taken_for_complete(cli):
    path = copy_fixture("baseline.json")
    edit_json(path, lambda baseline: baseline["runs"][0]["ranks"][0]["steps"][0].pop("findings"))
    assert_refused(cli("steps", path), "cannot be read", "Save it again")


def test_words_from_a_later_release_are_unknown(cli):
    def use_later_words(manifest):
        manifest["outcome"] = "stalled"
        manifest["captures"][0]["state"] = "uploading"

    folder = next(copy_fixture("cupti").glob("*/*"))
    edit_json(folder / "manifest.json", use_later_words)
    next(folder.glob("*.parquet")).unlink()
    (rank,) = cli("steps", folder, "--json").json["ranks"]
    assert (rank["outcome"], rank["completeness"]) == ("unknown", "unknown")


@pytest.mark.parametrize(("change", "phrase"), [({"flagprof_format": 99}, "Upgrade"), ({"rank": "x"}, "is damaged")])
def test_a_manifest_that_cannot_be_read_is_named(cli, folder, change, phrase):
    edit_json(folder / "manifest.json", lambda manifest: manifest.update(change))
    assert_refused(cli("steps", "run"), "manifest.json", phrase)


def test_a_plan_may_lack_what_has_a_default(cli):
    def keep_the_least(manifest):
        manifest["plan"] = {key: manifest["plan"][key] for key in ("ranks", "profiler", "directory")}
        manifest["plan"] |= {"window": {"start": 1, "end": 4}, "tool": {"binary": "rocprofv3"}}
        manifest["tool"]["command"] = None

    path = copy_fixture("external")
    edit_json(next(path.glob("*/*/manifest.json")), keep_the_least)
    assert step_rows(cli, path) == ANSWERS["steps"]["external"]


def test_a_new_baseline_has_no_null_where_format_1_had_a_number(cli):
    assert cli("baseline", FORMAT1 / "watched", "-o", "new.json").returncode == 0
    steps = json.loads(Path("new.json").read_text())["runs"][0]["ranks"][0]["steps"]
    assert {type(step.get(key, 0)) for step in steps for key in ("collective_ns", "input_ns")} == {int}
