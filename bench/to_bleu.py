"""How long `eal train` takes to a validation BLEU, beside another checkout's, on a thread each.

python -m bench.to_bleu SOURCE TARGET VALID_SOURCE VALID_TARGET --rival FOLDER --bleu 38
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import eal_nmt
from bench.table3 import ROOT, read_pairs
from eal_nmt.decoding import bleu
from eal_nmt.runs.folder import RunFolder


class Timed(NamedTuple):
    kept: list[tuple[float, Path]]  # the seconds at which the run had new best weights, and those
    seconds: float
    megabytes: float


def train(checkout: Path, folder: Path, arguments: list[str]) -> Timed:
    run, kept = RunFolder(folder / "run"), list[tuple[float, Path]]()
    environment = os.environ | {"OMP_NUM_THREADS": "1", "EAL_CACHE_DIR": str(folder / "cache")}
    environment["PYTHONPATH"] = os.pathsep.join([str(checkout), str(checkout / "model")])
    command = [sys.executable, "-P", "-m", "eal_nmt", "train", "--out", str(run.path), *arguments]
    started, ended = time.monotonic(), 0
    process = subprocess.Popen(command, env=environment, stdout=sys.__stderr__)
    while not ended:
        time.sleep(0.2)
        ended, status, usage = os.wait4(process.pid, os.WNOHANG)
        weights = run.weights_path
        if weights.exists() and not (kept and weights.samefile(kept[-1][1] / weights.name)):
            copy = folder / f"kept-{len(kept)}"
            copy.mkdir()
            os.link(weights, copy / weights.name)
            for path in (run.record_path, run.subwords_path):
                shutil.copy(path, copy)
            kept.append((time.monotonic() - started, copy))
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"error: the training of {checkout} failed")
    return Timed(kept, time.monotonic() - started, usage.ru_maxrss / 1024)


def row(name: str, timed: Timed, valid: list[list[str]], wanted: float) -> str:
    def score(run: Path) -> float:
        return bleu.bleu(eal_nmt.load(run, device="cpu").translate(valid[0]), valid[1])

    reached = next(((at, run) for at, run in timed.kept if score(run) >= wanted), None)
    cells = "never | "
    if reached:
        cells = f"{reached[0] / 60:.1f} | {RunFolder(reached[1]).weights_update():,}"
    end = f"{timed.seconds / 60:.1f} | {score(timed.kept[-1][1]):.2f} | {timed.megabytes:,.0f} MB"
    return f"| {name} | {cells} | {end} |"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `eal train`.")
    for name in ("source", "target", "valid_source", "valid_target"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--rival", type=Path, required=True, help="a checkout of another release")
    parser.add_argument("--bleu", type=float, required=True, help="with beam 4")
    parser.add_argument("--out", type=Path, default=ROOT / "build/to-bleu", help="keeps the runs")
    options, others = parser.parse_known_args(argv)
    if options.out.exists():
        parser.error(f"{options.out} exists, and a resumed run cannot be timed")
    if not (options.rival / "model/eal_nmt").is_dir():
        parser.error(f"{options.rival} is not a checkout of eal-kernels")
    arguments = ["--train", options.source, options.target, "--device", "cpu", *others]
    arguments += ["--valid", options.valid_source, options.valid_target]
    checkouts = {"ours": ROOT, "rival": options.rival.resolve()}
    with ThreadPoolExecutor() as pool:
        folders = [options.out / name for name in checkouts]
        start = partial(train, arguments=list(map(str, arguments)))
        results = list(pool.map(start, checkouts.values(), folders))
    valid = read_pairs(options.valid_source, options.valid_target)
    print(f"| | Minutes to {options.bleu} | Update | Minutes in all | BLEU | Peak memory |")
    print("|---" + "|--:" * 5 + "|")
    for name, timed in zip(checkouts, results, strict=True):
        print(row(name, timed, valid, options.bleu), flush=True)


if __name__ == "__main__":
    main()
