"""cupti's library of callbacks: what the wheel holds, its protocol on each machine, and building it on first use."""

import os
import platform
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from flagprof.capture.backends.cupti import compiling
from support import LOOP, ROOT, TESTS, finish, only_rank, run, start, window, wrapped

FOLDER = "flagprof/capture/backends/cupti"
PROTOCOL = """\
request: address ffff12340000, size 4096, most 0, errno 77
request: address ffff12341000, size 4096, most 0, errno 77
request: address 0, size 0, most 0, errno 77
no buffer: 16 bytes, address 0, valid 0
complete: 16 bytes, address ffff12341000, valid 216
nothing more: -1 bytes, address 0, valid 0
call: id 4000000000, runs 0
call: id 4000000000, runs 1
call: id 5, runs 1
"""
LOAD = (
    "from flagprof.capture.backends.cupti import callbacks; print(callbacks.__file__, callbacks.load().last_id.value)"
)
WITHOUT_ZIG = "import sys; sys.modules['ziglang'] = None; "
NO_COMPILER = {"PATH": "/nowhere"}


@pytest.fixture(scope="module")
def unpacked_wheel(tmp_path_factory):
    """Built from the source distribution, which therefore holds all that the build needs."""
    folder = tmp_path_factory.mktemp("wheel")
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(command, env=os.environ | NO_COMPILER, check=True)
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


@pytest.fixture
def checkout():
    """A copy of the package with no library, in the working folder. So `python -c` and `-m` import that."""
    shutil.copytree(ROOT / "flagprof", "flagprof", ignore=shutil.ignore_patterns("*.so", ".building-*"))
    return Path(FOLDER).resolve()


def emulator(machine):
    if machine == platform.machine():
        return []
    libraries = Path(f"/usr/{machine}-linux-gnu")
    if not (shutil.which(f"qemu-{machine}") and libraries.is_dir()):
        pytest.skip(f"no qemu with {machine}'s libc (apt-get install qemu-user libc6-arm64-cross)")
    return [f"qemu-{machine}", "-L", libraries]


@pytest.mark.parametrize("machine", compiling.MACHINES)
def test_the_wheels_callbacks_keep_cuptis_protocol(unpacked_wheel, machine):
    prefix = emulator(machine)
    caller = TESTS / "scripts" / "cupti_protocol.c"
    subprocess.run([*compiling.compiler_for(machine), "-o", "caller", caller, "-ldl"], check=True)
    (library,) = (unpacked_wheel / FOLDER).glob(f"*{machine}*.so")
    result = subprocess.run([*prefix, "./caller", library], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, PROTOCOL), result.stderr


def test_the_wheels_callbacks_load_with_no_compiler(unpacked_wheel):
    result = run(sys.executable, "-c", WITHOUT_ZIG + LOAD, env=NO_COMPILER, cwd=unpacked_wheel)
    assert result.stdout == f"{unpacked_wheel / FOLDER}/callbacks.py 0\n", result.stderr


def test_several_ranks_of_a_checkout_build_them_at_once(checkout):
    ranks = [start(sys.executable, "-c", LOAD, env=NO_COMPILER) for _ in range(2)]
    assert [finish(rank).stdout for rank in ranks] == [f"{checkout}/callbacks.py 0\n"] * 2
    made = [path.name for path in checkout.iterdir() if path.suffix not in (".py", ".c") and path.name != "__pycache__"]
    assert made == [compiling.library_name(platform.machine())]


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_systems_compiler_builds_them_again_when_the_source_changes(checkout):
    assert run(sys.executable, "-c", WITHOUT_ZIG + LOAD).stdout.endswith(" 0\n")
    source = checkout / "callbacks.c"
    source.write_text(source.read_text().replace("uint32_t flagprof_last_id;", "uint32_t flagprof_last_id = 9;"))
    assert run(sys.executable, "-c", WITHOUT_ZIG + LOAD).stdout.endswith(" 9\n")


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_checkout_that_cannot_be_written_builds_them_elsewhere(checkout):
    read_only = "import os; os.access = lambda path, mode: mode != os.W_OK; "  # No permission stops root.
    assert run(sys.executable, "-c", read_only + WITHOUT_ZIG + LOAD).stdout.endswith(" 0\n")
    assert list(checkout.glob("*.so")) == []


@pytest.mark.parametrize(("profiler", "outcome"), [("cupti", "failed"), ("torch", "captured")])
def test_with_no_compiler_only_cupti_is_refused_and_training_goes_on(checkout, profiler, outcome):
    Path("ziglang.py").write_text("")  # It hides the real package, and has no compiler beside it.
    env = NO_COMPILER | {"PYTHONPATH": os.getcwd()}
    result = wrapped(LOOP, *window(1, 3, f"--profiler={profiler}"), env=env)
    assert (result.returncode, only_rank()["outcome"]) == (0, outcome), result.stderr
    assert ("pip install ziglang" in result.stderr) == (profiler == "cupti")
    assert "Traceback" not in result.stderr


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize(
    ("version", "cuda", "is_known"), [(18, "12.1", True), (18, "11.8", False), (130600, "13.6", False)]
)
def test_an_unknown_release_of_cupti_is_refused(version, cuda, is_known):
    sources = {
        "libcupti.so": f"int cuptiGetVersion(unsigned *version) {{ *version = {version}; return 0; }}",
        "libcuda.so": "int cuCtxGetApiVersion(void) { return 0; }",
    }
    for name, source in sources.items():
        subprocess.run(["cc", "-shared", "-fPIC", "-o", name, "-x", "c", "-"], input=source, text=True, check=True)
    program = f"""
import ctypes
from flagprof.capture.backends.cupti.library import Cupti
ctypes.CDLL("./libcupti.so"), ctypes.CDLL("./libcuda.so")
Cupti(None, None, {cuda!r})
"""
    result = run(sys.executable, "-c", program)
    refusal = f"(version {version}, CUDA {cuda}) are not known, only those of 12.0 to 13.5. Use profiler: torch"
    assert (result.returncode == 0, refusal in result.stderr) == (is_known, not is_known), result.stderr
