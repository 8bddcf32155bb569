"""Reads settings from presets, recipes, users' TOML files and `KEY=VALUE` texts."""

import tomllib
from pathlib import Path
from typing import Any

from eal_nmt import settings
from eal_nmt.data.text import read_lines
from eal_nmt.system.errors import UserError

_FOLDER = Path(__file__).parent
PRESETS = ("tiny", "small", "base", "big")
RECIPES = tuple(sorted(path.stem for path in _FOLDER.glob("*.toml")))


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


def read_config(path: Path) -> dict[str, Any]:
    """Return a TOML file's values by dotted key, and under `preset` the preset that it names.

    The values of a `recipe` that it names lie underneath its own.
    """
    tables = read_toml(path)
    named = read_recipe(tables.pop("recipe")) if "recipe" in tables else {}
    named |= {"preset": tables.pop("preset")} if "preset" in tables else {}
    values = dotted(tables)
    settings.check(values, str(path))
    return named | values


def with_preset(values: dict[str, Any]) -> dict[str, Any]:
    """Put the settings of the preset that `values` name underneath them."""
    if "preset" not in values:
        return values
    name = values["preset"]
    if name not in PRESETS:
        raise UserError(f"unknown preset {name!r}. Choose from {', '.join(PRESETS)}.")
    own = {key: value for key, value in values.items() if key != "preset"}
    return read_config(_FOLDER / "presets" / f"{name}.toml") | own


def read_recipe(name: str) -> dict[str, Any]:
    if name not in RECIPES:
        raise UserError(f"unknown recipe {name!r}. Choose from {', '.join(RECIPES)}.")
    return read_config(_FOLDER / f"{name}.toml")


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
