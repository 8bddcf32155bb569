"""The corpora and settings that `eal train` and `eal compare` both take."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from eal_nmt import recipes, settings
from eal_nmt.data.formats.corpus import LANGUAGE, Files, holds_pairs
from eal_nmt.system.errors import UserError

_SHORTHANDS = {
    "--max-updates": "train.max_updates",
    "--seed": "train.seed",
    "--eal-warmup": "eal.warmup",
    "--save-every": "train.save_every",
}


def add_corpora(parser: ArgumentParser) -> None:
    for flag, meaning in {
        "--train": "two files, or one with both; LANG tags the target's language; may be repeated",
        "--back-translated": "the same, where a model wrote SRC; its sources get a tag",
        "--valid": "text that chooses the best weights; by default some of --train is held out",
        "--test": "text to translate and score at the end; may be repeated",
    }.items():
        parser.add_argument(
            flag, nargs="+", action="append", default=[], required=flag == "--train",
            metavar="SRC TGT [LANG]", help=meaning,
        )  # fmt: skip
    parser.add_argument(
        "--links", type=Path, action="append", default=[], metavar="FILE",
        help="train JointAlign on these word links; one file for each training corpus",
    )  # fmt: skip
    parser.add_argument(
        "--weights", type=float, nargs="+", default=[], metavar="W...",
        help="a factor on each corpus's share: those of --train, then of --back-translated",
    )  # fmt: skip
    parser.add_argument(
        "--subwords", type=Path, metavar="FILE", help="a SentencePiece model of your own"
    )


def add_settings(parser: ArgumentParser, *shorthands: str) -> None:
    parser.add_argument(
        "--preset",
        choices=recipes.PRESETS,
        help="model size and schedule (default: auto, from the corpus and the device)",
    )
    parser.add_argument("--recipe", metavar="NAME", help=f"one of: {', '.join(recipes.RECIPES)}")
    parser.add_argument("--config", type=Path, metavar="FILE.toml", help="settings from a file")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="one setting; see below"
    )
    for flag in shorthands:
        key = _SHORTHANDS[flag]
        parser.add_argument(flag, dest=key, type=int, metavar="N", help=f"sets {key}")
    parser.epilog = "settings, with their values in the tiny preset:\n" + "\n".join(
        f"  {key}{'' if entry.default is None else f' = {str(entry.default).lower()}'}\n"
        f"      {entry.metadata['meaning']}\n      ({entry.metadata['rule'].words})"
        for key, entry in settings.DECLARED.items()
    )


def keywords(options: Namespace) -> dict[str, Any]:
    """Return the arguments that `eal_nmt.train` and `eal_nmt.compare` share."""
    values: dict[str, Any] = {}
    for assignment in options.set:
        values |= recipes.read_assignment(assignment)
    for flag, key in _SHORTHANDS.items():
        if (value := getattr(options, key, None)) is not None:
            settings.check({key: value}, flag)
            values[key] = value
    train, synthetic, valid, test = (
        [_files(kind, given) for given in getattr(options, kind.replace("-", "_"))]
        for kind in ("train", "back-translated", "valid", "test")
    )
    train += [files._replace(back_translated=True) for files in synthetic]
    for flag, key in (("links", "links"), ("weights", "weight")):
        if given := getattr(options, flag):
            if len(given) != len(train):
                raise UserError(f"give --{flag} once for each training corpus, in their order.")
            train = [f._replace(**{key: own}) for f, own in zip(train, given, strict=True)]
    named = {name: getattr(options, name) for name in ("preset", "recipe", "config", "subwords")}
    return named | {"corpus": train, "valid": valid, "test": test, "settings": values}


def _files(kind: str, given: list[str]) -> Files:
    if len(given) > 3:
        raise UserError(f"--{kind} takes SRC TGT [LANG] or FILE [LANG], not {' '.join(given)}.")
    if len(given) == 2 and LANGUAGE.fullmatch(given[1]) and holds_pairs(given[0]):
        return Files(given[0], language=given[1])
    source, target, language = (*given, None, None)[:3]
    return Files(str(source), target, language)
