"""What a run is: the content of its `run.json`."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from eal_nmt.settings import Settings
from eal_nmt.system.errors import UserError

Description = dict[str, Any]  # of a corpus, as `corpora.describe` gives it


class Lengths(NamedTuple):
    """What the training data says about the lengths that a model can handle."""

    longest_source: int  # in subwords
    target_ratio: float  # target subwords for each source subword


class CorpusId(NamedTuple):
    """All that training depends on in a corpus. Texts stand as their SHA-256."""

    source: str
    target: str
    language: str | None
    weight: float
    back_translated: bool
    links: str | None

    @classmethod
    def of(cls, corpus: Description) -> Self:
        texts = corpus["source"]["sha256"], corpus["target"]["sha256"]
        links = corpus["links"]["sha256"] if "links" in corpus else None
        return cls(*texts, corpus["language"], corpus["weight"], corpus["back_translated"], links)


class DataId(NamedTuple):
    train: list[CorpusId]
    valid: list[CorpusId]
    subwords: str | None  # the digest of those that the user gave


@dataclass(frozen=True)
class Record:
    settings: Settings
    world_size: int
    languages: list[str]
    lengths: Lengths
    subwords_digest: str
    data: dict[str, list[Description]]  # under `train` and `valid`
    parent: dict[str, Any] | None  # the run that this one started from, and what it inherited
    named: list[str] | None  # the recipes and the preset that it began with, if that is known
    held_out: list[list[int]] | None  # with no --valid: each training corpus's lines that validate

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {
            "settings": self.settings.values(),
            "lengths": self.lengths._asdict(),
            "held_out": {"by": "sentence", "lines": self.held_out} if self.held_out else None,
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        held_out = content["held_out"]["lines"] if content["held_out"] else None
        content |= {"lengths": Lengths(**content["lengths"]), "held_out": held_out}
        return cls(**content)

    def has_data(self, data: DataId) -> bool:
        train, valid = (list(map(CorpusId.of, self.data[kind])) for kind in ("train", "valid"))
        return data in (DataId(train, valid, None), DataId(train, valid, self.subwords_digest))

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
