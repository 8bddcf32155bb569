"""What a run is: the content of its `run.json`."""

from dataclasses import dataclass
from typing import Any

from eal_nmt.runs.trained import Lengths
from eal_nmt.settings import Settings
from eal_nmt.system.errors import UserError


@dataclass(frozen=True)
class Record:
    settings: Settings
    world_size: int
    languages: list[str]
    lengths: Lengths
    subwords_digest: str
    data: dict[str, list[dict[str, Any]]]  # under `train` and `valid`, what each corpus was
    parent: dict[str, Any] | None  # the run that this one started from, and what it inherited
    named: list[str] | None  # the recipes and the preset that it began with, if that is known
    held_out: dict[str, Any] | None  # with no --valid: `by` which rule, and each corpus's `lines`

    @property
    def guided(self) -> bool:
        """Whether the run was trained with JointAlign."""
        return "links" in self.data["train"][0]

    def language(self, asked: str | None, flag: str = "--to") -> str | None:
        """Return the tag to translate with, given the user's `--to`."""
        return choose_language(self.languages, asked, flag)


def choose_language(languages: list[str], asked: str | None, flag: str = "--to") -> str | None:
    if asked is None and len(languages) <= 1:
        return languages[0] if languages else None
    if not languages:
        raise UserError(f"this run was trained without language tags: leave out {flag}.")
    if asked not in languages:
        given = "" if asked is None else f", not {asked}"
        choices = " or ".join(f"{flag} {language}" for language in languages)
        raise UserError(f"this run needs {choices}{given}.")
    return asked
