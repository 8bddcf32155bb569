"""How long `eal train` takes to a validation BLEU, beside another release and a peer trainer."""

import argparse
import math
import os
import shlex
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch

import eal_nmt
from bench.common import EAL, ROOT, CommandFailed, measure, table
from eal_nmt.bleu import bleu
from eal_nmt.data.formats.lines import read_lines
from eal_nmt.runs.folder import RunFolder

NAMES = ("ours", "release", "peer")
_PEER = "bench.train.pegasus_peer"
_NEVER = 10**9


class Timed(NamedTuple):
    seconds: dict[int, float]  # by update: from the command's start until its weights were written
    megabytes: float


def _parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench.train.to_bleu",
        description=__doc__,
        epilog=f"The peer's options are in `python -m {_PEER} --help`.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("files", nargs=4, type=Path, metavar="FILE", help="source and target: train, then valid")
    add("--bleu", type=float, required=True, help="with beam 4")
    add("--contenders", nargs="+", choices=NAMES, help="default: all; `release` needs --release")
    add("--release", type=Path, metavar="FOLDER", help="a checkout of another release")
    for name in NAMES:
        add(f"--{name}-options", type=shlex.split, default=[], metavar="'...'", help="for it alone")
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--seed", type=int, default=1)
    add("--save-every", type=int, default=250, metavar="N", help="updates between saved weights")
    add("--updates", type=int, default=math.inf, metavar="N", help="stop each after so many")
    add("--minutes", type=float, default=math.inf, help="stop each after so many")
    add("--jobs", type=int, help="that train at once (default: one for each core, or one on a GPU)")
    add("--curve", action="store_true", help="score all saved weights, and print BLEU by update")
    add("--out", type=Path, default=ROOT / "build/to-bleu", help="keeps the runs and their logs")
    options = parser.parse_args(argv)
    names = options.contenders or [name for name in NAMES if options.release or name != "release"]
    options.contenders = list(dict.fromkeys(names))
    is_checkout = options.release and (options.release / "model/eal_nmt").is_dir()
    if "release" in names and not is_checkout:
        parser.error("--release must name a checkout of eal-kernels")
    for path in options.files:
        if not path.is_file():
            parser.error(f"{path} is not a file")
    for name in names:
        if (options.out / name).exists():
            parser.error(f"{options.out / name} exists, and a resumed run cannot be timed")
    return options


def _command(name: str, run: Path, options: argparse.Namespace) -> list[object]:
    train, valid = options.files[:2], options.files[2:]
    if name == "peer":
        command = [sys.executable, "-P", "-m", _PEER, *train, run]
    else:
        command = [*EAL, "train", "--out", run, "--train", *train, "--valid", *valid]
        # The peer does not validate while the clock runs, so neither does `eal train`.
        for key in ("valid_every", "save_minutes", "keep_checkpoints"):
            command.append(f"--set=train.{key}={_NEVER}")
    command += ["--device", options.device, "--seed", options.seed]
    return [*command, "--save-every", options.save_every, *getattr(options, f"{name}_options")]


def _weight_files(name: str, run: Path) -> dict[int, Path]:
    if name == "peer":
        return {int(path.stem): path for path in run.glob("*.pt")}
    checkpoints = RunFolder(run).checkpoints
    return {update: checkpoints.path(update) for update in checkpoints.updates()}


def _translate(name: str, run: Path, update: int, lines: list[str], device: str) -> list[str]:
    if name == "peer":
        from bench.train import pegasus_peer  # only here, since it needs transformers

        return pegasus_peer.translate(_weight_files(name, run)[update], lines, torch.device(device))
    model = eal_nmt.load(run, device=device)
    model.trained.model.load_state_dict(RunFolder(run).checkpoints.weights(update))
    return model.translate(lines)


def _train(name: str, options: argparse.Namespace) -> Timed | None:
    """Return None if it fails. A limit stops the process, so it changes nothing in its schedule."""
    run, started, most_seconds = options.out / name / "run", time.time(), 60 * options.minutes
    run.parent.mkdir(parents=True)

    def is_over() -> bool:
        update = max(_weight_files(name, run), default=0)
        return update >= options.updates or time.time() - started > most_seconds

    try:
        cost = measure(
            _command(name, run, options), run.parent, until=is_over, stop_signal=signal.SIGTERM,
            checkout=options.release.resolve() if name == "release" else ROOT, cwd=Path.cwd(),
        )  # fmt: skip
    except CommandFailed as failure:
        print(failure, file=sys.stderr)
        return None
    seconds = {}
    for update, path in sorted(_weight_files(name, run).items()):
        written = path.stat().st_mtime - started
        if update <= options.updates and written <= most_seconds:
            seconds[update] = written
    return Timed(seconds, cost.megabytes)


def _row(name: str, timed: Timed | None, options: argparse.Namespace) -> list[str]:
    if timed is None or not timed.seconds:
        return [name, "failed" if timed is None else "stopped with no weights", "", "", "", ""]
    sources, references = (list(read_lines(path)) for path in options.files[2:])

    @cache
    def score(update: int) -> float:
        texts = _translate(name, options.out / name / "run", update, sources, options.device)
        value = bleu(texts, references)
        line = f"{name}: update {update}, {timed.seconds[update]:.0f} s, BLEU {value:.2f}"
        print(line, file=sys.stdout if options.curve else sys.stderr, flush=True)
        return value

    if options.curve:
        for update in timed.seconds:
            score(update)
    first = next((update for update in timed.seconds if score(update) >= options.bleu), None)
    reached = ["never", ""] if first is None else [f"{timed.seconds[first] / 60:.2f}", f"{first:,}"]
    last = max(timed.seconds)
    ended = f"{timed.seconds[last] / 60:.2f}", f"{score(last):.2f}"
    return [name, *reached, *ended, f"{timed.megabytes:,.0f} MB"]


def main(argv: list[str] | None = None) -> int:
    options = _parse(argv)
    jobs = options.jobs or (os.cpu_count() if options.device == "cpu" else 1)
    print(f"Training. Each contender's log is in {options.out}.", file=sys.stderr)
    with ThreadPoolExecutor(jobs) as pool:
        results = list(pool.map(lambda name: _train(name, options), options.contenders))
    # Scoring starts only now, so that it takes nothing from a run that is still being timed.
    rows = [_row(*each, options) for each in zip(options.contenders, results, strict=True)]
    header = "", f"Minutes to {options.bleu}", "Update", "Minutes in all", "BLEU", "Peak memory"
    print(table(header, rows))
    return int(None in results)


if __name__ == "__main__":
    sys.exit(main())
