import compileall
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from hypothesis import settings

import support
from flagprof.cli import main
from flagprof.traces.readers import formats
from support import ROOT, TESTS

VENDORS = TESTS / "standins" / "vendors"
CHIPS = TESTS / "standins" / "chips"

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")

# A shell starts a background job with SIGINT ignored, and the jobs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--no-trainers", action="store_true", help="skip each test as it is about to start a trainer")


def pytest_configure(config):
    support.trainers_allowed = not config.getoption("--no-trainers")
    is_xdist_worker = hasattr(config, "workerinput")
    if not is_xdist_worker:
        # Containers often set PYTHONDONTWRITEBYTECODE, and each process of each test would compile flagprof again.
        compileall.compile_dir(ROOT / "flagprof", quiet=2)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    for name in list(os.environ):
        if name.startswith(("FLAGPROF_", "SLURM_", "HIPPROF_")):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def _strict_readers(monkeypatch):
    """A TypeError or LookupError in a reader fails the test. Users would be told that their file is corrupt."""
    monkeypatch.setattr(formats, "MISSED_CHECKS", ())


@pytest.fixture(scope="session")
def fake_gpu(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("the stand-in profilers need a C compiler")
    library = tmp_path_factory.mktemp("fake-gpu") / "libfake_gpu.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, VENDORS / "fake_gpu.c"], check=True)
    return library


@pytest.fixture
def vendors(fake_gpu, monkeypatch):
    """Put the stand-ins for hipprof, rocprofv3, rocprof-sys and rocprof-compute on the PATH."""
    monkeypatch.setenv("FAKE_GPU", str(fake_gpu))
    monkeypatch.setenv("PATH", os.pathsep.join([str(VENDORS), os.path.dirname(sys.executable), os.environ["PATH"]]))


@pytest.fixture
def use_chip(monkeypatch, tmp_path_factory):
    """Give every torch that the test starts one of the accelerators in standins/chips/fake_chip.py."""

    def use(name):
        monkeypatch.setenv("FAKE_CHIP", name)
        monkeypatch.setenv("PYTHONPATH", str(CHIPS), prepend=os.pathsep)
        monkeypatch.setenv("PATH", str(CHIPS / "bin"), prepend=os.pathsep)
        monkeypatch.setenv("TMPDIR", str(tmp_path_factory.mktemp("tmp")))

    return use


@pytest.fixture
def nsys(monkeypatch):
    """Put the real nsys on the PATH."""
    found = shutil.which("nsys") or next(ROOT.glob(".nsys/*/host/target-linux-x64/nsys"), None)
    if not found:
        pytest.skip("no nsys is on the PATH, and `make nsys` could not get conda-forge's")
    monkeypatch.setenv("PATH", os.pathsep.join([os.environ["PATH"], os.path.dirname(found)]))


class Result(subprocess.CompletedProcess):
    @property
    def json(self):
        return json.loads(self.stdout)


@pytest.fixture
def cli(capsys):
    """The command line, in this process."""

    def call(*words):
        status = main([str(word) for word in words])
        return Result(words, status, *capsys.readouterr())

    return call
