"""How long `eal train` takes to a validation BLEU, beside another release and a peer trainer."""

import argparse
import math
import os
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from bench.table3 import ROOT, read_pairs
from bench.to_bleu.contenders import Contender, Eal, Peer, Timed, train
from eal_nmt import bleu

NAMES = ("ours", "release", "peer")


def _parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench.to_bleu",
        description=__doc__,
        epilog="The peer's options are in `python -m bench.to_bleu.peer --help`.",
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
    add("--save-every", type=int, default=250, metavar="N", help="updates between kept weights")
    add("--updates", type=int, default=math.inf, metavar="N", help="stop each after so many")
    add("--minutes", type=float, default=math.inf, help="stop each after so many")
    add("--jobs", type=int, help="that train at once (default: one for each core, or one on a GPU)")
    add("--curve", action="store_true", help="score all kept weights, and print BLEU by update")
    add("--out", type=Path, default=ROOT / "build/to-bleu", help="keeps the runs")
    options = parser.parse_args(argv)
    names = options.contenders or [name for name in NAMES if options.release or name != "release"]
    options.contenders = list(dict.fromkeys(names))
    if "release" in names and not (
        options.release and (options.release / "model/eal_nmt").is_dir()
    ):
        parser.error("--release must name a checkout of eal-kernels")
    for path in options.files:
        if not path.is_file():
            parser.error(f"{path} is not a file")
    for name in names:
        if (options.out / name).exists():
            parser.error(f"{options.out / name} exists, and a resumed run cannot be timed")
    return options


def _contender(name: str, options: argparse.Namespace) -> Contender:
    out = options.out / name / "run"
    if name == "peer":
        return Peer(out)
    return Eal(ROOT if name == "ours" else options.release.resolve(), out)


def _train(name: str, options: argparse.Namespace) -> Timed:
    contender = _contender(name, options)
    arguments = contender.arguments(options.files)
    arguments += ["--device", options.device, "--seed", options.seed]
    arguments += ["--save-every", options.save_every, *getattr(options, f"{name}_options")]
    folder = options.out / name / "cache"
    return train(contender, arguments, folder, options.updates, 60 * options.minutes)


def _row(name: str, timed: Timed, options: argparse.Namespace) -> str:
    if timed.failed or not timed.seconds:
        return f"| {name} | {'failed' if timed.failed else 'stopped with no weights'} | | | | |"
    sources, references = read_pairs(*options.files[2:])

    @cache
    def score(update: int) -> float:
        translations = _contender(name, options).translate(update, sources, options.device)
        value = bleu.bleu(translations, references)
        line = f"{name}: update {update}, {timed.seconds[update]:.0f} s, BLEU {value:.2f}"
        print(line, file=sys.stdout if options.curve else sys.stderr, flush=True)
        return value

    for update in timed.seconds if options.curve else ():
        score(update)
    first = next((update for update in timed.seconds if score(update) >= options.bleu), None)
    reached = "never | " if first is None else f"{timed.seconds[first] / 60:.2f} | {first:,}"
    last = max(timed.seconds)
    end = f"{timed.seconds[last] / 60:.2f} | {score(last):.2f} | {timed.megabytes:,.0f} MB"
    return f"| {name} | {reached} | {end} |"


def main(argv: list[str] | None = None) -> int:
    options = _parse(argv)
    jobs = options.jobs or (os.cpu_count() if options.device == "cpu" else 1)
    with ThreadPoolExecutor(jobs) as pool:
        results = list(pool.map(lambda name: _train(name, options), options.contenders))
    # Only now, so that scoring takes nothing from a run that is still being timed.
    rows = [_row(*each, options) for each in zip(options.contenders, results, strict=True)]
    print(f"| | Minutes to {options.bleu} | Update | Minutes in all | BLEU | Peak memory |")
    print("|---" + "|--:" * 5 + "|", *rows, sep="\n")
    return int(any(timed.failed for timed in results))


if __name__ == "__main__":
    sys.exit(main())
