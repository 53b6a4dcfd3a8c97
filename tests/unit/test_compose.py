"""Composing with Hydra, beside a Hydra app of the user's own."""

from pathlib import Path

import hydra
import pytest
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.utils import JobRuntime

from flagprof import FlagprofError
from flagprof.config import compose


@pytest.fixture
def job():
    Path("job.yaml").write_text("profile: true\n")
    return Path("job.yaml")


def test_hydra_is_left_uninitialized(job):
    version_base = hydra.version.getbase()
    compose.load(job)
    assert not GlobalHydra.instance().is_initialized()
    assert hydra.version.getbase() == version_base


def test_an_app_in_the_same_process_keeps_its_state_and_its_own_way_of_reading(job, tmp_path):
    Path("app").mkdir()
    Path("app/app.yaml").write_text("profile_step_start: 010\n")  # flagprof would refuse the octal number.
    compose.load(job)
    with hydra.initialize_config_dir(str(tmp_path / "app"), job_name="theirs", version_base="1.2"):
        assert compose.load(job)[1] == {"profile": True}
        with pytest.raises(FlagprofError, match="Hydra cannot compose"):
            compose.load(job, ["absent=1"])
        assert hydra.compose("app").profile_step_start == 8
        assert JobRuntime().get("name") == "theirs"
        assert str(hydra.version.getbase()) == "1.2"


@pytest.mark.parametrize(
    ("text", "overrides"),
    [("defaults: [{flagprof: default}]", []), ("defaults: [/flagprof/default]", []), ("{}", ["+flagprof=default"])],
)
def test_our_structured_config_needs_no_registering(text, overrides, monkeypatch):
    monkeypatch.delitem(ConfigStore.instance().repo, "flagprof", raising=False)
    Path("job.yaml").write_text(text)
    tree, _ = compose.load(Path("job.yaml"), overrides)
    assert tree.get("flagprof", "profile_step_start") == 10


def test_a_missing_choice_of_a_defaults_list_is_told_the_others():
    Path("train/more").mkdir(parents=True)
    Path("train/7b.yaml").write_text("{}")
    Path("train/70b.yaml").write_text("{}")
    Path("job.yaml").write_text("defaults: [{train: 13b}]")
    with pytest.raises(FlagprofError, match=r"Available options in 'train':\s+70b\s+7b$"):
        compose.load(Path("job.yaml"))


def test_advice_on_quotes_is_worded_for_a_shell(job):
    with pytest.raises(FlagprofError) as refusal:
        compose.load(job, ["+name='a',b"])
    assert r"key=\'value1,value2\'" in str(refusal.value)
