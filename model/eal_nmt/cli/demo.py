"""Train with EAL on a small synthetic corpus, then translate and score."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from eal_nmt import recipes
from eal_nmt.cli.arguments import add_device
from eal_nmt.cli.train import print_scores
from eal_nmt.data import synthetic
from eal_nmt.data.text import read_lines
from eal_nmt.system.progress import say


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, default=Path("runs/demo"), metavar="DIR",
        help="gets the corpus in data/ and the run in run/ (default: runs/demo)",
    )  # fmt: skip
    add_device(parser)


def run(options: Namespace) -> None:
    from eal_nmt.data.corpus import Files
    from eal_nmt.training.start import Request
    from eal_nmt.training.train import train

    data, out = options.out / "data", options.out / "run"
    synthetic.write_corpus(data, {"train": 10_000, "valid": 200, "test": 200})
    say(f"a synthetic corpus and its true links are in {data}")
    training, valid, test = (
        [Files(data / f"{name}.src", data / f"{name}.tgt")] for name in ("train", "valid", "test")
    )
    values = recipes.with_preset(recipes.read_recipe("demo"))
    results = train(Request(training, valid, out, test, values, device=options.device))
    shown = {"source": data / "test.src", "reference": data / "test.tgt", "model": out / "test.hyp"}
    for lines in list(zip(*map(read_lines, shown.values()), strict=True))[:3]:
        for label, line in zip(shown, lines, strict=True):
            print(f"{label:<11}{line}")
        print()
    print_scores(results)
