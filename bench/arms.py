"""What each arm of a comparison costs, timed apart on the same batches of a real corpus.

python -m bench.arms train.de train.en [--arms SET] [--set KEY=VALUE ...]
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path
from time import perf_counter
from typing import Any

import torch

from bench.train.ours import Trainer
from bench.train.workloads import Training
from eal_nmt.batch import Batch
from eal_nmt.data.batches import Batches, Stream
from eal_nmt.data.formats.corpus import Files, reading
from eal_nmt.experiments.compare.arms import Arm, read_set
from eal_nmt.recipes import Asked, read_assignment
from eal_nmt.settings import Settings
from eal_nmt.system.devices import choose_device
from eal_nmt.system.errors import UserError
from eal_nmt.system.process import keep_freed_memory
from eal_nmt.training.ranks import Ranks
from eal_nmt.training.request import Request
from eal_nmt.training.start import start


def first_batches(corpus: Files, settings: Settings, count: int) -> list[Batch]:
    """Return the batches that a run with these settings begins with."""
    with tempfile.TemporaryDirectory() as scratch, reading(quiet=True) as reader:
        request = Request([corpus], [corpus], (), Path(scratch), Asked(settings.values()))
        started = start(request, request.read(reader), reader, Ranks(torch.device("cpu")))
    batches = Batches(started.train, settings.train.batch_tokens, settings.data.temperature)
    stream = Stream(batches, settings.train.seed, 0, 0)
    return [batches.collate(next(stream)) for _ in range(count)]


def race(trainers: dict[Any, Trainer], rounds: int, device: torch.device) -> dict[Any, list[float]]:
    """Return the seconds of each round. The trainers take turns, in reverse every other round."""
    times: dict[Any, list[float]] = {key: [] for key in trainers}
    unmeasured = 3 if device.type == "cuda" else 1  # caches fill, and graphs are captured
    for number in range(unmeasured + rounds):
        for key in list(trainers)[:: -1 if number % 2 else 1]:
            started = perf_counter()
            trainers[key].run()
            trainers[key].facts()  # waits for the device, and refuses a round of skipped updates
            times[key].append(perf_counter() - started)
    return {key: own[unmeasured:] for key, own in times.items()}


def phases(settings: Settings) -> dict[bool, int]:
    """Return how many batches a run trains on, without EAL and with it."""
    train, plain = settings.train, settings.plain_updates
    counts = {False: plain, True: train.max_updates - plain}
    return {k: n * (train.update_batches or train.accumulate) for k, n in counts.items() if n}


def measure(arms: list[Arm], options: argparse.Namespace) -> dict[str, list[float]]:
    """Return for each arm and round the minutes that a whole run's updates would take."""
    if guided := [arm.name for arm in arms if arm.links]:
        raise UserError(f"the arm {guided[0]} trains on links, which this benchmark does not take.")
    shared = {key: value for text in options.set for key, value in read_assignment(text).items()}
    device, corpus = choose_device(options.device), Files(options.source, options.target)
    trainers, weights = {}, {}
    for arm in arms:
        settings = arm.settings(shared, seed=1)
        work = Training(settings, first_batches(corpus, settings, options.batches))
        for with_eal, count in phases(settings).items():
            trainers[arm.name, with_eal] = Trainer(work, device, eal=with_eal)
            weights[arm.name, with_eal] = count / options.batches / 60
    minutes = {arm.name: [0.0] * options.rounds for arm in arms}
    for key, times in race(trainers, options.rounds, device).items():
        for number, seconds in enumerate(times):
            minutes[key[0]][number] += seconds * weights[key]
    return minutes


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("--arms", default="controls", help="as for `eal compare`")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--batches", type=int, default=6, help="in a round")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args(argv)
    if min(options.rounds, options.batches) < 1:
        parser.error("--rounds and --batches must be 1 or more")
    keep_freed_memory()  # as `eal` does
    try:
        minutes = measure(read_set(options.arms), options)
    except UserError as error:
        sys.exit(f"error: {error}")

    baseline, first = next(iter(minutes.items()))
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads\n")
    print(f"| Arm | Minutes | Over {baseline} | Rounds' range |\n|---|--:|--:|--:|")
    for name, own in minutes.items():
        # Neighbouring updates share the machine's state, so the ratio is taken within a round.
        ratios = [mine / theirs for mine, theirs in zip(own, first, strict=True)]
        cells = f"{statistics.median(own):.1f} | {statistics.median(ratios):.2f}"
        print(f"| {name} | {cells} | {min(ratios):.2f}-{max(ratios):.2f} |")


if __name__ == "__main__":
    main()
