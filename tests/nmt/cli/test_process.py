"""The `eal` command owns its process. A library call leaves the caller's as it was."""

import gc
import resource
import tracemalloc

import pytest

import eal_kernels
import eal_nmt
from eal_nmt.cli.parser import COMMANDS
from tests.nmt.support import ROOT, SMALL, launch, pairs_of, train_arguments, write

UNCHANGED = """
import ctypes, gc, os, signal, sys, torch, eal_nmt
from eal_nmt.training.updater import Updater

def state():
    gave_back = ctypes.CDLL(None).malloc_trim(0) >= 0 and (before := size()) and (
        torch.ones(2**26).numel() and size() - before < 2**27
    )
    return (
        gave_back, os.environ.get("LRU_CACHE_CAPACITY"), torch.get_num_threads(),
        torch.get_rng_state().tolist(), torch.backends.cuda.cudnn_sdp_enabled(),
        signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM),
    )

def size():
    return int(open("/proc/self/statm").read().split()[0]) * 4096

before, (source, target, out, settings) = state(), sys.argv[1:]
gc.disable()
eal_nmt.train((source, target), out, settings=eval(settings), device="cpu").translate(["vata"])
print(before[0], state() == before, sum(type(alive) is Updater for alive in gc.get_objects()))
"""


def test_training_and_translating_change_nothing_in_the_process(data, tmp_path):
    given = data / "train.src", data / "train.tgt", tmp_path, SMALL | {"train.max_updates": 2}
    out, err = launch(*given, python=("-c", UNCHANGED)).communicate()
    assert out == "True True 0\n", err


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("command", ["lexicon", "symmetrize"])
def test_an_output_that_is_cut_short_is_an_error(tmp_path, monkeypatch, command, unbuffered):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    text, links = write(tmp_path / "text", range(500)), write(tmp_path / "links", ["0-0"] * 500)
    given = (text, text, links) if command == "lexicon" else (links, links, "--how", "union")
    with (tmp_path / "out").open("w") as out:
        process = launch(
            command, *given, stdout=out,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1998, 1998)),
        )  # fmt: skip
        err = process.communicate()[1]
    assert (process.returncode, err.endswith("File too large\n")) == (1, True), err


def test_the_version_and_the_commands_on_text_need_no_torch(data):
    code = "import sys, eal_nmt.cli as c; c.main(sys.argv[1:]); print('torch' in sys.modules)"
    files = data / "test.tgt", data / "test.tgt"
    for command in (("score", *files), ("check", *files), ("aer", *[data / "test.links"] * 2)):
        assert launch(*command, python=("-c", code)).communicate()[0].endswith("\nFalse\n")
    assert launch("--version").communicate()[0] == f"eal-kernels {eal_kernels.__version__}\n"


def test_training_needs_neither_a_writable_home_nor_numba(data, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(write(tmp_path / "a-file", [])))
    for name in ("EAL_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    code = "import sys, eal_nmt.cli as c; print(c.main(sys.argv[1:]), 'numba' in sys.modules)"
    test = "--test", data / "test.src", data / "test.tgt"
    command = train_arguments(data, tmp_path / "run", "--max-updates", 2, *test)
    out, err = launch(*command, python=("-B", "-c", code)).communicate()
    assert out.endswith("\n0 False\n"), err


def test_a_missing_package_is_named_with_its_extra():
    code = "import sys, eal_nmt.cli as c; sys.modules['filelock'] = None; sys.exit(c.main(['-h']))"
    process = launch(python=("-c", code))
    assert "needs the train extra (missing: filelock)" in process.communicate()[1]
    assert process.returncode == 1


def test_the_manual_gives_each_command_its_call():
    rows = [
        line for line in (ROOT / "docs/python.md").read_text().splitlines() if "| `eal " in line
    ]
    calls = {row.split("`")[1].split()[1]: row.split("`")[3].partition("(")[0] for row in rows}
    assert calls.keys() == COMMANDS.keys()
    assert all(callable(getattr(eal_nmt, call)) for call in calls.values())


@pytest.mark.parametrize("command", ["score", "aer", "symmetrize", "translate"])
def test_four_times_the_input_takes_no_more_memory(data, trained, tmp_path, monkeypatch, command):
    monkeypatch.setattr("eal_nmt.api.translating._CHARACTERS_AT_ONCE", 2**10)
    monkeypatch.setattr("eal_nmt.data.formats.lines._BLOCK_BYTES", 2**10)
    # Python keeps 2,000 freed tuples of each size, which would outweigh so small a text.
    monkeypatch.setattr("eal_nmt.api.translating.name_warned_lines", lambda *_: gc.collect())
    for module in ("data.links", "api.links", "alignment.links.symmetrize"):
        monkeypatch.setattr(f"eal_nmt.{module}.LINES_TO_CHECK", 50)

    def peak(copies):
        lines = [f"{n} {source}" for n, (source, _) in enumerate(pairs_of(data) * copies)]
        text = write(tmp_path / "text", lines)
        numbers = write(tmp_path / "numbers", (f"{n:040}" for n in range(len(lines))))
        links = write(tmp_path / "links", (data / "train.links").read_text().splitlines() * copies)
        call = {
            "score": lambda: eal_nmt.score(text, text),
            "aer": lambda: eal_nmt.aer(links, links),
            "symmetrize": lambda: sum(map(len, eal_nmt.symmetrize(links, links, how="union"))),
            "translate": lambda: eal_nmt.translate(trained, numbers, tmp_path / "out"),
        }[command]
        gc.freeze()  # so that a collection is quick
        tracemalloc.start()
        try:
            call()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
            gc.unfreeze()

    peak(1)  # imports
    assert peak(24) < 1.2 * peak(6)
