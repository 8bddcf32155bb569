"""An arm is a named set of settings. Sets of arms are TOML files."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eal_nmt import recipes, settings
from eal_nmt.settings import SWITCH, Rule, Settings, require, whole, without_eal
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import say

_FOLDER = Path(recipes.__file__).parent / "arms"
SETS = tuple(sorted(path.stem for path in _FOLDER.glob("*.toml")))
EQUAL = ("cost", "updates")  # what all arms get alike
_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,63}")
_ARM_KEYS = {
    "control": Rule("an arm's name", lambda v: isinstance(v, str)),
    "equal_passes": SWITCH,
    "links": SWITCH,
    "seeds": whole(1),
}

NamedArm = str | tuple[str, Mapping[str, Any]]  # a known arm, or a new one with its settings


def _is_named_arm(arm: object) -> bool:
    match arm:
        case str() | (str(), Mapping()):
            return True
    return False


_NAMED = Rule(
    "a list of names, or of pairs of a name and its settings",
    lambda v: isinstance(v, list | tuple) and all(map(_is_named_arm, v)),
)


@dataclass(frozen=True)
class Arm:
    name: str
    values: Mapping[str, Any]
    control: str | None = None  # an arm that this one is compared with, besides the baseline
    equal_passes: bool = False  # even at equal updates, as many passes as it would make with EAL
    links: bool = False  # trains JointAlign
    seeds: int | None = None  # runs only so many of the seeds

    def settings(
        self, shared: Mapping[str, Any], seed: int, budget: float | None = None
    ) -> Settings:
        """With a `budget` of passes, the arm gets the updates that it buys, or those it names."""
        values = {**shared, **self.values, "train.seed": seed}
        given = Settings.from_values(values, f"arm {self.name}")
        if "train.max_updates" in self.values:
            budget = None
        if budget is None and self.equal_passes:
            budget = Settings.from_values(values | {"eal.enabled": True}).passes
        if budget is not None:
            # EAL starts where it would have, so that arms still share their plain updates.
            values |= {"train.max_updates": _updates(given, budget), "eal.warmup": given.eal.warmup}
        return Settings.from_values(values if given.eal.enabled else without_eal(values))

    def keys(self) -> list[str]:
        """Return the settings that this arm does not take from the comparison."""
        return [*self.values, "train.max_updates"] if self.equal_passes else [*self.values]


def _updates(settings: Settings, passes: float) -> int:
    """Return the number of updates whose cost is nearest to so many passes."""
    eal = settings.eal
    plain = min(eal.warmup, passes) if eal.enabled else passes
    return round(plain + (passes - plain) / (1 + eal.share))


def make_arm(name: str, given: Mapping[str, Any], place: str) -> Arm:
    if not _NAME.fullmatch(name):
        raise UserError(f"{place}: an arm's name takes a-z, 0-9 and . _ -, not {name!r}.")
    options = {key: value for key, value in given.items() if key in _ARM_KEYS}
    values = {key: value for key, value in given.items() if key not in options}
    for key, value in options.items():
        require(_ARM_KEYS[key], **{f"{place}: {key}": value})
    settings.check(values, f"{place}, arm {name}")
    return Arm(name, values, **options)


def read_set(name: str) -> list[Arm]:
    """Read a built-in set, or a TOML file with one table for each arm."""
    if name not in SETS and not name.lower().endswith(".toml"):
        raise UserError(f"--arms takes {', '.join(SETS)} or FILE.toml, not {name!r}.")
    path = _FOLDER / f"{name}.toml" if name in SETS else Path(name)
    tables = recipes.read_toml(path)
    if loose := [key for key, table in tables.items() if not isinstance(table, dict)]:
        raise UserError(f"{path}: {loose[0]} belongs under an arm's name, such as [my-arm].")
    return [make_arm(arm, values, str(path)) for arm, values in _arms_of(tables)]


def _arms_of(tables: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """TOML takes `[kl-0.5]` for a table inside another, so such names are joined again."""
    for name, table in tables.items():
        inner = {
            key: value
            for key, value in table.items()
            if key not in settings.SECTIONS and isinstance(value, dict) and not key.isalpha()
        }
        values = {key: value for key, value in table.items() if key not in inner}
        if values or not inner:
            yield prefix + name, recipes.dotted(values)
        yield from _arms_of(inner, f"{prefix}{name}.")


def choose_arms(set_name: str | Path | None, named: Sequence[NamedArm]) -> list[Arm]:
    """Return a set's arms or, if any are `named`, those. A user's arm brings its control."""
    require(_NAMED, only=named)
    built_in = [arm for name in SETS for arm in read_set(name)]
    in_set = read_set(str(set_name or "controls"))
    known = {arm.name: arm for arm in (*built_in, *in_set)}
    if unknown := [arm for arm in named if isinstance(arm, str) and arm not in known]:
        raise UserError(f"--arm {unknown[0]} needs its KEY=VALUEs, or one of: {', '.join(known)}.")
    arms = [known[arm] if isinstance(arm, str) else make_arm(*arm, "--arm") for arm in named]
    arms = arms or in_set
    names = [arm.name for arm in arms]
    if not arms or len(set(names)) < len(names):
        raise UserError(f"a comparison needs arms with different names, not [{', '.join(names)}].")
    for arm in arms:  # which grows
        if arm.control is None or arm.control in names:
            continue
        if arm.control not in known:
            raise UserError(f"the control of {arm.name}, {arm.control!r}, is not an arm.")
        if arm in built_in:
            say(f"note: add --arm {arm.control} to compare {arm.name} with its control")
        else:
            say(f"{arm.control} is the control of {arm.name}, so it is compared too")
            arms.append(known[arm.control])
            names.append(arm.control)
    return arms
