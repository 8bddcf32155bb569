"""The options of translating, declared once for Python, the command line and its help."""

# ruff: noqa: RUF009 (`_option` returns a field)
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from eal_nmt.settings import NOT_NEGATIVE, POSITIVE, Rule, number, one_of, whole
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import AnyPath

_FLAGS = {"restore": "--no-restore", "source_language": "--from"}
_EXPONENT = number("from 0 to 10", lambda value: 0 <= value <= 10)
_SHARE = number("above 0 and up to 1", lambda value: 0 < value <= 1)
_FORMAT = one_of("text", "jsonl")
_MARKS = Rule("two marks, as in ',.'", lambda value: value in (",.", ".,", "..", ",,"))
_INT64 = whole(0, 2**63 - 1)


def flag(name: str) -> str:
    return _FLAGS.get(name, f"--{name.replace('_', '-')}")


def _option(default: Any, meaning: str, rule: Rule | None = None, needs: str | None = None) -> Any:
    """Declare an option. One that `needs` another would do nothing without it."""
    return field(default=default, metadata={"meaning": meaning, "rule": rule, "needs": needs})


@dataclass(frozen=True, kw_only=True)
class Options:
    to: str | None = _option(None, "the target language, for a run with several")
    beam: int = _option(4, "1 is greedy search", whole(1))
    length_penalty: float = _option(0.6, "scores are divided by length ** this", _EXPONENT)
    format: str = _option("text", "or jsonl, with scores, links and warnings", _FORMAT)
    n_best: int | None = _option(None, "write so many rows of line, score and text", whole(1))
    links: bool = _option(False, "add a tab and the word links to each translation")
    glossary: AnyPath | Mapping[str, str] | None = _option(None, "a file of terms to be used")
    decimal_marks: str | None = _option(None, "the source's and the target's, as in ',.'", _MARKS)
    restore: bool = _option(True, "leave numbers, placeholders and tags to the model")
    whole_lines: bool = _option(False, "do not cut a line into its sentences")
    batch_tokens: int | None = _option(None, "source tokens that are searched at once", whole(1))
    precision: str = _option("fp32", "or bf16 or fp16, on a GPU", one_of("fp32", "bf16", "fp16"))

    sample: bool = _option(False, "draw each translation, as for back-translation")
    temperature: float = _option(1.0, "divides the log-probabilities", POSITIVE, "sample")
    top_k: int | None = _option(None, "draw among so many likeliest tokens", _INT64, "sample")
    top_p: float = _option(1.0, "draw among the likeliest that add up to this", _SHARE, "sample")
    seed: int = _option(1, "the seed of the draws", _INT64, "sample")

    reverse_model: AnyPath | None = _option(None, "a run whose p(source|target) reranks the beam")
    reverse_weight: float = _option(0.25, "its weight beside 1", NOT_NEGATIVE, "reverse_model")
    source_language: str | None = _option(None, "its target language", None, "reverse_model")

    def __post_init__(self) -> None:
        for option in fields(self):
            value = getattr(self, option.name)
            if value == option.default:
                continue
            rule, needs = option.metadata["rule"], option.metadata["needs"]
            if rule and not rule.holds(value):
                raise UserError(f"{flag(option.name)} must be {rule.words}, not {value!r}.")
            if needs and not getattr(self, needs):
                raise UserError(f"{flag(option.name)} goes with {flag(needs)}.")
        if self.decimal_marks and not self.restore:
            raise UserError("--decimal-marks does not go with --no-restore.")
        if self.reverse_model and self.candidates == 1:
            raise UserError("--reverse-model chooses among the beam, so give --beam 2 or more.")
        if self.results > self.candidates:
            raise UserError(f"--n-best {self.n_best} needs --beam {self.n_best} or more.")

    @property
    def results(self) -> int:
        """How many translations of a line are returned."""
        return self.n_best or 1

    @property
    def candidates(self) -> int:
        """How many are searched for. Extra samples serve only a reverse model."""
        if not self.sample:
            return self.beam
        return max(self.results, self.beam if self.reverse_model else 1)
