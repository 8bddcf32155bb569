"""The commands that lead from a corpus to a trained model, its translations and their scores."""

import json
import shlex
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import eal_nmt
from eal_nmt.cli import arguments, training
from eal_nmt.cli.arguments import CORPUS, DEVICE, GOLD_FORMAT, JSON, argument, command, switch
from eal_nmt.data.formats.corpus import Corpus, Files, holds_pairs
from eal_nmt.data.formats.lines import read_lines
from eal_nmt.experiments.compare.arms import EQUAL, SETS, NamedArm
from eal_nmt.export import PACKAGES
from eal_nmt.recipes import split_assignment
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import say
from eal_nmt.system.tables import tsv_row
from eal_nmt.translation.options import Options, flag

_RUN = argument("run", "RUN", "a folder that `eal train` wrote")
_TO = argument("--to", "LANG", "TGT's language, for a run with several")
_GOLD_HELP = "pairs and their gold links, to show AER beside BLEU"
_GOLD_SET = argument("--gold", "CORPUS LINKS", _GOLD_HELP, nargs="+"), *GOLD_FORMAT
_NUMBER_TYPES: dict[object, type] = {int: int, int | None: int, float: float}


@command(argument("--out", "DIR", "gets the folders data and run (default: runs/demo)"), DEVICE)
def demo(**options: Any) -> None:
    """Train with EAL on a small synthetic corpus, then translate and score."""
    model = eal_nmt.demo(**options)
    folder = model.path.with_name("data")
    files = folder / "test.src", folder / "test.tgt", model.tests["test"].translations
    for source, reference, ours in list(zip(*map(read_lines, files), strict=True))[:3]:
        print(f"source     {source}\nreference  {reference}\nmodel      {ours}\n")
    _print_scores(model)


@command(
    argument("name", "NAME", "multi30k: 29,000 de, en and fr captions"),
    argument("--out", "DIR", "default: data/NAME", type=Path),
    argument("--url", "URL", "a mirror of the corpus's folder"),
)
def data(**options: Any) -> None:
    """Download and check a public corpus."""
    folder = eal_nmt.download(**options)
    say(f"Multi30k (Elliott et al. 2016, github.com/multi30k/dataset) is in {folder}. To train:")
    words = ["eal", "train", "--out", "runs/de-en"]
    for option, part in (("--train", "train"), ("--valid", "val"), ("--test", "test2016")):
        words += [option, *(str(folder / f"{part}.{language}") for language in ("de", "en"))]
    print(shlex.join(words))


@command(
    argument("corpora", "CORPUS ...", "each is SRC TGT, or one file with both", nargs="+"),
    argument(
        "--against",
        "CORPUS ...",
        "count how much of these, such as test sets, is in each corpus",
        nargs="+",
        action="extend",
    ),
)
def check(corpora: list[str], against: Sequence[str] = ()) -> None:
    """Count a corpus's empty, repeated, copied and badly proportioned pairs, and its overlaps."""
    print(*eal_nmt.check(_grouped(corpora), against=_grouped(against)), sep="\n\n")


def _grouped(names: Sequence[str]) -> list[Corpus]:
    """A file that is no corpus by itself takes the next as its target."""
    remaining = iter(names)
    return [Files(name, None if holds_pairs(name) else next(remaining, None)) for name in remaining]


@command(
    training.add_corpora,
    argument("--out", "RUN", "the run's folder", required=True),
    training.add_settings,
    *map(training.shorthand, ("--max-updates", "--seed", "--eal-warmup", "--save-every")),
    switch("--no-eal", "train without EAL", "store_const", const=False, dest="eal.enabled"),
    argument("--init-from", "RUN", "start from that run's weights and settings"),
    DEVICE,
)
def train(**options: Any) -> None:
    """Train a model on raw parallel text. The same command again resumes the run."""
    _print_scores(eal_nmt.train(**training.keywords(options)))


def _print_scores(model: "eal_nmt.Model") -> None:
    for name, tested in model.tests.items():
        for line in str(tested).splitlines():
            print(name, line)


def _translating_options(parser: ArgumentParser) -> None:
    for option in fields(Options):
        name, default, meaning = option.name, option.default, option.metadata["meaning"]
        if option.type is bool:
            action = "store_false" if default else "store_true"
            parser.add_argument(flag(name), dest=name, action=action, help=meaning)
        else:
            meaning += "" if default is None else f" (default: {default})"
            parse = _NUMBER_TYPES.get(option.type, str)
            parser.add_argument(flag(name), dest=name, type=parse, help=meaning)


@command(
    argument("run", "RUN [RUN...]", "a trained run, or several as an ensemble", nargs="+"),
    argument("--input", "FILE", "default: standard input", dest="source"),
    argument("--output", "FILE", "default: standard output"),
    DEVICE,
    _translating_options,
)
def translate(**options: Any) -> None:
    """Translate text with a trained run: one line out for each line in."""
    eal_nmt.translate(**options)


@command(argument("run", "RUN", "a run that translates SRC to TGT"), CORPUS, _TO, DEVICE)
def rescore(**options: Any) -> None:
    """Score given pairs: log p(target|source) a token, in all, and for each token."""
    for row in eal_nmt.rescore(**options):
        each = " ".join(f"{score:.4f}" for score in row.log_probabilities)
        line = f"{row.mean:.6f}\t{row.total:.6f}\t{each}\t{tsv_row(' '.join(row.tokens))}\n"
        sys.stdout.buffer.write(line.encode())


@command(
    argument("hypotheses", "HYP", "translations; - is stdin"),
    argument("references", "REF [REF ...]", "references, or a corpus", nargs="+"),
    argument(
        "--tokenize",
        "NAME",
        "sacrebleu's tokenizer; none for tokenised text, as multi-bleu (default: 13a, but zh "
        "for Chinese references and char for other scripts without spaces)",
    ),
    JSON,
)
def score(hypotheses: str, references: list[str], as_json: bool, **options: Any) -> None:
    """Score translations against references: BLEU and chrF with sacrebleu's signatures."""
    scores = eal_nmt.score(hypotheses, *references, **options)
    print(json.dumps(scores._asdict()) if as_json else scores)


def _comparing_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--to", metavar="LANG", help="the language of the gold's targets, if there are several")
    add("--out", type=Path, required=True, metavar="DIR", help="gets the runs and the table")
    add(
        "--arms", metavar="SET",
        help=f"{', '.join(SETS)} or FILE.toml; the first arm is the baseline (default: controls)",
    )  # fmt: skip
    add(
        "--arm", dest="only", nargs="+", action="append", metavar="NAME [KEY=VALUE ...]",
        help="instead of a whole set: one of its arms, or a new one; may be repeated",
    )  # fmt: skip
    add(
        "--equal", choices=EQUAL,
        help="what all arms get alike (default: cost, in passes, or as the comparison began)",
    )  # fmt: skip
    add("--seeds", nargs="+", type=int, metavar="N ...", help="default: 1 2 3")
    add("--on-valid", action="store_true", help="score --valid and hide --test, to choose settings")
    add("--results", metavar="DIR", help="keep the finished rows here, not in --out")
    add("--no-train", action="store_true", help="only write the table of what is finished")
    add(
        "--device", dest="devices", nargs="+", metavar="D ...",
        help="cpu, or cuda:N for each GPU to use (default: every GPU, or else the CPU)",
    )  # fmt: skip
    add("--jobs", type=int, metavar="N", help="runs at once on each device")


@command(
    training.add_corpora,
    *_GOLD_SET,
    _comparing_options,
    training.add_settings,
    *map(training.shorthand, ("--max-updates", "--eal-warmup")),
)
def compare(out: Path, only: Sequence[list[str]] = (), **options: Any) -> None:
    """Train named arms over several seeds, and write one table. The same command again resumes."""
    arms = [_arm(*words) for words in only]
    tables, failed = eal_nmt.compare(out=out, only=arms, **training.keywords(options))
    print(*tables, sep="\n\n")
    if failed:
        raise UserError(f"the table lacks what failed: {'; '.join(failed)}.")
    say(f"the table is in {out / 'table.md'}, and `eal report {out}` draws the arms")


def _arm(name: str, *assignments: str) -> NamedArm:
    return (name, dict(split_assignment(t, "--arm") for t in assignments)) if assignments else name


@command(
    argument("run", "RUN", "a folder that `eal train` or `eal compare` wrote"),
    arguments.corpus("--text", "the pairs to show (default: the run's validation pairs)"),
    *_GOLD_SET,
    _TO,
    argument("--out", "FILE", "default: RUN/report.html"),
    DEVICE,
)
def report(**options: Any) -> None:
    """Write one self-contained page about a run or a comparison, as report.html in its folder."""
    path = eal_nmt.write_report(**options)
    if str(path) not in ("-", "/dev/stdout"):  # there it would end up in the page
        print(path)


@command(
    _RUN,
    argument("--last", "K", "default: those from the run's last quarter", type=int),
    argument("--out", "DIR", "the new run's folder", required=True),
)
def average(out: str, **options: Any) -> None:
    """Average a run's last checkpoints into a new run."""
    updates = eal_nmt.average(out=out, **options)
    say(f"{out} holds the mean of updates {', '.join(map(str, updates))}")


@command(
    _RUN,
    argument("--format", None, "transformers or CTranslate2", choices=PACKAGES, required=True),
    argument("--out", "DIR", "a new or empty folder", type=Path, required=True),
    switch("--int8", "for ct2: store the matrices in 8 bits"),
)
def export(run: str, out: Path, format: str, int8: bool) -> None:
    """Write a run as a model for Hugging Face's transformers or for CTranslate2."""
    tags = eal_nmt.export_model(run, out, format=format, int8=int8)
    say(f"{out} holds the model for {PACKAGES[format]}. Its README.md has a script to use it")
    if any(out.glob("*.py")):
        say("load it with trust_remote_code=True, since it needs the code in it")
    if tags:
        say(f"start each source with the tag of its target language: {' or '.join(tags)}")
