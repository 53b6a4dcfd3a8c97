"""Secrets reach no file and no output that gets passed around."""

import json
import shutil
from pathlib import Path

import pytest

from support import DATA, manifests, wrapped

SECRET = "hunter2"
ARGUMENTS = [
    ["--wandb-key", SECRET],
    [f"wandb.key={SECRET}"],
    [f"+logger.wandb.apiKey={SECRET}"],
    ["--hfToken", SECRET],
    ["--HF_TOKEN", SECRET],
    [f"--db-pass={SECRET} and more"],
    ["--auth", f"me:{SECRET}"],
    ["--aws-secret-access-key", SECRET],
    ["--data", f"https://store.example/a?sv=1&sig={SECRET}&sp=r"],
    [f"data.url=https://store.example/a?token={SECRET}"],
    ["--data", f"https://store.example/a?X-Amz-Signature={SECRET}"],
    ["--db", f"postgres://me:a@{SECRET}@db.example/runs"],
    ["--db", f"s3://me:{SECRET}/+x@bucket"],
    ["--logger", json.dumps({"project": "a", "api_key": f"x, {SECRET}"})],
    ["--logger", json.dumps({"credentials": {"user": "a", "value": SECRET}})],
    ["--logger", json.dumps(json.dumps({"password": SECRET}))],
    [f"logger={{project:a,key:{SECRET}}}"],
    ["--options", f"retries=3,password={SECRET}"],
    ["--header", f"Authorization: Bearer {SECRET}"],
    ["--more", f"--lr 1 --hf-token {SECRET}"],
    ["--api-keys", "first", SECRET],
    ["--set", "wandb.key", SECRET],
    ["--hf-token-value", SECRET],
    ["--webhook-url", f"https://chat.example/{SECRET}"],
    ["--db", f"postgres://me:1234/{SECRET}@db.example/runs"],
    ["--db", f"me:{SECRET}@db.example:5432/runs"],
    ["--logger", f'{{"url": "https:\\/\\/me:{SECRET}@host"}}'],
    ["--anything", f"hf_{SECRET}{'a' * 27}"],
]
HARMLESS = [
    *("--eos-token", "</s>", "--pad_token_id=0", "--tokenizer-type", "bpe", "--max-tokens", "5", "--json-key", "text"),
    *("--data", "https://store.example:8080/a@v1?rev=2", "--author", "me", "model={layers:2,bias:false}"),
    *("--metric-key", "loss", "--num-pass", "2", "--sig=0.3", "--use-auth-token", "train.lr=0.1"),
]


def recorded(name, command):
    """A run whose manifest holds this command, as an earlier release stored it."""
    shutil.copytree(DATA / "format1" / "run", name)
    (path,) = Path(name).glob("*/*/manifest.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"command": ["train.py", *command]}))
    return name


@pytest.mark.parametrize("words", ARGUMENTS, ids=" ".join)
def test_a_secret_is_not_stored(words):
    assert wrapped("-c", "pass", "--profile", *words, *HARMLESS).returncode == 0
    (manifest,) = manifests()
    assert SECRET not in json.dumps(manifest)
    assert manifest["command"][-len(HARMLESS) :] == HARMLESS


def test_a_secret_in_an_old_manifest_is_not_shown(cli):
    base = recorded("base", [])
    for index, words in enumerate(ARGUMENTS):
        new = recorded(f"new{index}", words)
        assert SECRET not in "".join(cli("diff", base, new, *how).stdout for how in ([], ["--json"], ["--markdown"]))


def test_shared_output_shows_only_what_is_plainly_harmless(cli):
    base = recorded("base", ["--lr", "1e-4", "--recompute-granularity", "full", "--eos-token", "</s>", "--door", "a"])
    new = recorded(
        "new", ["--lr", "3e-4", "--recompute-granularity", "selective", "--door", SECRET, "--swiglu", f"QUJD{SECRET}=x"]
    )
    markdown = cli("diff", base, new, "--markdown").stdout
    for line in ("--lr: 1e-4 -> 3e-4", "full -> selective", "</s> -> (unset)", "--swiglu: (unset) -> on", "--door: ("):
        assert line in markdown
    assert cli("report", base, new).returncode == 0
    assert SECRET not in markdown + Path("report.html").read_text()
    assert f"--door: a -> {SECRET}" in cli("diff", base, new).stdout


@pytest.mark.parametrize("how", [[], ["--json"]])
def test_a_dry_run_shows_no_secret(cli, how):
    experiment = {
        "task": {"entrypoint": "train.py"},
        "envs": {"WANDB_API_KEY": SECRET, "DOOR": SECRET, "NCCL_DEBUG": "INFO", "SEED": 42},
        "cmds": {"before_start": f"sshpass -p {SECRET} true; module load cuda"},
    }
    model = {"profile": True, "wandb_key": SECRET, "profiler": "nsys", "nsys_args": ["--token", SECRET]}
    Path("job.yaml").write_text(json.dumps({"experiment": experiment, "train": {"model": model}}))
    shown = cli("run", "job.yaml", "--dry-run", *how).stdout
    assert (SECRET in shown, "INFO" in shown, "42" in shown) == (False, True, True)
