"""What the analyses of a job do with many ranks: their answers, their shortcuts and their text."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from large_parallel_job import LAYERS, MICROBATCHES, write_job, write_parallel_job
from trials import findings
from watched_ranks import Fault, named, simulate

from flagprof.analysis.job.arrays import numbered
from flagprof.analysis.job.joining import joined_sets
from flagprof.analysis.job.watched.peers import Peers
from flagprof.analysis.job.watched.teams import Team
from flagprof.model.collectives import Group, Message, Operation
from flagprof.model.events import Strings
from flagprof.model.exchanges import Exchange, Exchanges, Timing
from flagprof.store import exchanges as exchange_format
from simulation import Job
from synthetic import steady

LONGEST_LINE = 300


@pytest.fixture(scope="module")
def slow_job(tmp_path_factory):
    """The run directory of 192 ranks, and the slow one."""
    directory = tmp_path_factory.mktemp("slow_job")
    return directory, write_parallel_job(directory, 192)


def test_the_planted_rank_is_named_and_nobody_in_the_healthy_twin(cli, slow_job):
    directory, slow_rank = slow_job
    assert findings(cli("ranks", directory, "--json").json) == {("compute", slow_rank)}
    write_job(Path("healthy"), replicas=3, slow_rank=None)
    answer = cli("ranks", "healthy", "--json").json
    assert (findings(answer), answer["conclusive"], answer["warnings"]) == (set(), True, [])
    assert f"compute_ns: regression on rank(s) {slow_rank} alone." in cli("diff", "healthy", directory).stderr


def test_all_collectives_of_the_job_are_matched(cli, slow_job):
    answer = cli("collectives", slow_job[0], "--json").json
    assert (answer["warnings"], answer["slow_links"], answer["unrecorded_ranks"]) == ([], [], [])
    rows = {(row["kind"], row["operation"]): row for row in answer["collectives"]}
    assert rows["tensor", "all_reduce"]["calls"] == 2 * MICROBATCHES * LAYERS
    assert rows["world", "all_reduce"]["group_size"] == 192
    assert not any(row["is_bound"] for row in rows.values())


def test_the_ranks_that_are_not_shown_are_folded_into_one_row(cli, slow_job):
    lines = cli("ranks", slow_job[0], "--top", 2).stdout.splitlines()
    header = next(index for index, line in enumerate(lines) if "late in" in line)
    latest, _, others = (line.split() for line in lines[header + 1 : header + 4])
    assert (latest[0], latest[2]) == (str(slow_job[1]), "4/4")
    assert (others[0], others[2], others[-1]) == ("others", "0/4", "0-191")


def test_every_other_rank_is_abridged_in_text_and_whole_in_json(cli, slow_job):
    for folder in Path(slow_job[0], "run").iterdir():
        if int(folder.name.removeprefix("rank").partition("-")[0]) % 2 == 0:
            shutil.copytree(folder, Path("half/run", folder.name))
    for words in (["ranks", "half"], ["collectives", "half"], ["diff", slow_job[0], "half"], ["kernels", "half"]):
        result = cli(*words)
        assert "1,3,5,7,9,11,...,191 (96 in all)" in result.stdout + result.stderr
        assert max(map(len, (result.stdout + result.stderr).splitlines())) < LONGEST_LINE
    assert cli("collectives", "half", "--json").json["unrecorded_ranks"] == list(range(1, 192, 2))


def test_a_warning_that_holds_for_many_groups_is_said_once(cli):
    for rank in range(6):  # Each runs another number of collectives, and so has no peer.
        steady([("ncclDevKernel_AllReduce", 10)] * (rank + 1), rank=rank).write(f"job/rank-{rank}.json")
    warnings = cli("ranks", "job", "--json").json["warnings"]
    assert warnings == ["Rank(s) 0-5 cannot be compared: no other rank does the same work."]


def test_findings_beyond_top_are_counted(cli):
    slow = {(0, 1): 8, (2, 3): 8, (4, 5): 8}
    text = cli("collectives", Job(2, 1, 8, microbatches=2, slow_links=slow).write(), "--top", 1).stdout
    assert text.count("as slow as its like") == 1
    assert "There are 2 more." in text


def test_a_watched_rank_is_named_among_many_and_nobody_in_the_healthy_twin():
    layout = (8, 4, 8)
    assert named(simulate(layout, 30, Fault("host", 130, range(10, 30)))) == [(130, "host", 10)]
    assert named(simulate(layout, 30)) == []


FIGURES = st.lists(st.sampled_from([np.nan, 0, 1, 1, 2, 5, 9]), min_size=2, max_size=2)


@given(st.lists(st.lists(FIGURES, min_size=1, max_size=3), min_size=2, max_size=5))
def test_the_median_of_the_other_teams_is_that_of_their_figures(figures_of_teams):
    teams = [Team([np.array(figures) for figures in members], []) for members in figures_of_teams]
    others = np.concatenate(figures_of_teams[1:])
    expected = 0 if np.isnan(others).all() else np.nanmedian(others)
    assert Peers(teams).median_without(teams[0], lambda figures, _: figures, "forward", np.arange(2)) == expected


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3))))
def test_rows_are_numbered_in_the_order_in_which_they_first_come(rows):
    distinct = list(dict.fromkeys(rows))
    numbers, firsts = numbered(*np.array(rows, np.int64).reshape(-1, 2).T)
    assert numbers.tolist() == [distinct.index(row) for row in rows]
    assert firsts.tolist() == [rows.index(row) for row in distinct]


def test_groups_that_share_a_rank_are_joined():
    sets = joined_sets([(0, 1), (2, 3), (5, 6), (3, 4, 1)])
    assert (sets[0], sets[5], sets[4] is sets[0]) == ({0, 1, 2, 3, 4}, {5, 6}, True)


def test_exchanges_read_back_from_their_arrays_and_from_a_stored_summary():
    send, recv = (Message(operation, peer=1) for operation in (Operation.SEND, Operation.RECV))
    listed = [Exchange((recv,), Timing(-5, 7, 3, 2)), Exchange((send, recv, send), None)]
    exchanges = Exchanges.of(listed)
    assert list(exchanges) == listed
    labels = Strings()
    stored = exchange_format.to_stored(exchanges, labels)
    assert exchange_format.upgrade(stored, list(labels)) == exchanges
    with pytest.raises(ValueError, match="impossible time"):
        exchange_format.upgrade([([0], (0, 2**63, 0, 0))], list(labels))


@pytest.mark.parametrize("ranks", [tuple(range(0, 16_384, 8)), (5, 1, 3), (0, 2, 4, 5)])
def test_the_members_of_a_group_are_held_once_however_many_ranks_send_them(ranks):
    group = Group("3", "DATA_PARALLEL_GROUP", ranks, len(ranks), "nccl")
    sent = pickle.dumps(group)
    assert len(sent) < 200
    assert pickle.loads(sent) == group
    assert pickle.loads(sent).ranks is pickle.loads(sent).ranks
