"""The corpora and settings that `eal train` and `eal compare` both take."""

from argparse import ArgumentParser
from typing import Any

from eal_nmt import recipes, settings
from eal_nmt.cli.arguments import Argument, argument
from eal_nmt.data.formats.corpus import LANGUAGE, Files, holds_pairs
from eal_nmt.system.errors import UserError

_SHORTHANDS = {
    "--max-updates": "train.max_updates",
    "--seed": "train.seed",
    "--eal-warmup": "eal.warmup",
    "--save-every": "train.save_every",
    "--no-eal": "eal.enabled",
}


def add_corpora(parser: ArgumentParser) -> None:
    add = parser.add_argument
    for flag, meaning in {
        "--train": "two files, or one with both; LANG tags the target's language; may be repeated",
        "--back-translated": "the same, where a model wrote SRC; its sources get a tag",
        "--valid": "text that chooses the best weights; by default some of --train is held out",
        "--test": "text to translate and score at the end; may be repeated",
    }.items():
        add(
            flag, nargs="+", action="append", default=[], required=flag == "--train",
            metavar="SRC TGT [LANG]", help=meaning,
        )  # fmt: skip
    add(
        "--links", action="append", metavar="FILE",
        help="train JointAlign on these word links; one file for each training corpus",
    )  # fmt: skip
    add(
        "--weights", type=float, nargs="+", metavar="W...",
        help="a factor on each corpus's share: those of --train, then of --back-translated",
    )  # fmt: skip
    add("--subwords", metavar="FILE", help="a SentencePiece model, in place of learning one")


def add_settings(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--preset", choices=recipes.PRESETS, help="default: auto, from the corpus and the device")
    add("--recipe", metavar="NAME", help=f"one of: {', '.join(recipes.RECIPES)}")
    add("--config", metavar="FILE.toml", help="settings from a file")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="one setting; see below")
    parser.epilog = "settings, with their values in the tiny preset:\n" + "\n".join(
        f"  {key}{'' if entry.default is None else f' = {str(entry.default).lower()}'}\n"
        f"      {entry.metadata['meaning']}\n      ({entry.metadata['rule'].words})"
        for key, entry in settings.DECLARED.items()
    )


def shorthand(flag: str) -> Argument:
    return argument(flag, "N", f"sets {_SHORTHANDS[flag]}", dest=_SHORTHANDS[flag], type=int)


def keywords(given: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of `eal_nmt.train` or `eal_nmt.compare`."""
    values: dict[str, Any] = {}
    for assignment in given.pop("set"):
        values |= recipes.read_assignment(assignment)
    for flag, key in _SHORTHANDS.items():
        if key in given:
            values[key] = given.pop(key)
            settings.check({key: values[key]}, flag)
    train, synthetic, valid, test = (
        [_files(kind, words) for words in given.pop(kind.replace("-", "_"))]
        for kind in ("train", "back-translated", "valid", "test")
    )
    train += [files._replace(back_translated=True) for files in synthetic]
    for flag, key in (("links", "links"), ("weights", "weight")):
        if each := given.pop(flag, None):
            if len(each) != len(train):
                raise UserError(f"give --{flag} once for each training corpus, in their order.")
            train = [f._replace(**{key: value}) for f, value in zip(train, each, strict=True)]
    return given | {"corpus": train, "valid": valid, "test": test, "settings": values}


def _files(kind: str, given: list[str]) -> Files:
    if len(given) > 3:
        raise UserError(f"--{kind} takes SRC TGT [LANG] or FILE [LANG], not {' '.join(given)}.")
    if len(given) == 2 and LANGUAGE.fullmatch(given[1]) and holds_pairs(given[0]):
        return Files(given[0], language=given[1])
    source, target, language = (*given, None, None)[:3]
    return Files(str(source), target, language)
