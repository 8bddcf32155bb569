"""Reads settings from presets, recipes, users' TOML files and `KEY=VALUE` texts."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from eal_nmt import settings
from eal_nmt.data.formats.lines import read_lines
from eal_nmt.system.errors import UserError

_FOLDER = Path(__file__).parent
PRESETS = (settings.AUTO, "tiny", "small", "base", "big")
RECIPES = tuple(sorted(path.stem for path in _FOLDER.glob("*.toml")))


class Asked(NamedTuple):
    """The settings of a command."""

    values: dict[str, Any]  # those that it gives by key
    names: list[str]  # of its recipes and its preset
    expanded: dict[str, Any]  # the preset's values, under the recipes', under `values`
    is_auto: bool  # whether what is left open follows from the corpus and the device


def gather(
    preset: str | None, recipe: str | None, config: Path | None, values: Mapping[str, Any]
) -> Asked:
    """Check and join what a command and its file of settings give."""
    settings.check(values, "the settings")
    given = {} if config is None else dotted(read_toml(config))
    names = [name for name in (recipe, given.pop("recipe", None)) if name is not None]
    file_preset = given.pop("preset", None)
    settings.check(given, str(config))
    given |= values
    named = {key: value for name in names for key, value in read_recipe(name).items()}
    if (preset := preset or file_preset) is not None:
        named["preset"] = preset
        names.append(preset)
    is_auto = named.get("preset", settings.AUTO) == settings.AUTO
    return Asked(given, names, with_preset(named) | given, is_auto)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads("\n".join(read_lines(path)))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}.") from error


def dotted(tables: dict[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, table in tables.items():
        if isinstance(table, dict):
            values |= {f"{name}.{key}": value for key, value in table.items()}
        else:
            values[name] = table
    return values


def with_preset(values: dict[str, Any]) -> dict[str, Any]:
    """Put the settings of the preset that `values` name underneath them."""
    name = values.get("preset", settings.AUTO)
    if name not in PRESETS:
        raise UserError(f"unknown preset {name!r}. Choose from {', '.join(PRESETS)}.")
    given = {key: value for key, value in values.items() if key != "preset"}
    if name == settings.AUTO:  # its values wait for the corpus
        return given
    return dotted(read_toml(_FOLDER / "presets" / f"{name}.toml")) | given


def read_recipe(name: str) -> dict[str, Any]:
    """Return its values by dotted key, and under `preset` the preset that it names."""
    if name not in RECIPES:
        raise UserError(f"unknown recipe {name!r}. Choose from {', '.join(RECIPES)}.")
    tables = read_toml(_FOLDER / f"{name}.toml")
    return (read_recipe(tables.pop("recipe")) if "recipe" in tables else {}) | dotted(tables)


def split_assignment(text: str, flag: str) -> tuple[str, Any]:
    """Read `KEY=VALUE`. The value is written as in TOML, but a word needs no quotes."""
    key, equals, written = (part.strip() for part in text.partition("="))
    if not equals:
        raise UserError(f"{flag} takes KEY=VALUE, such as eal.gamma=0.2, not {text!r}.")
    try:
        return key, tomllib.loads(f"value = {written}")["value"]
    except tomllib.TOMLDecodeError:
        return key, written


def read_assignment(text: str) -> dict[str, Any]:
    values = dict([split_assignment(text, "--set")])
    settings.check(values, "--set")
    return values
