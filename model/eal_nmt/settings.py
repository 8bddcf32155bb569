"""Every setting, declared once for TOML files, `--set`, the help text and the run folder."""

import difflib
import math
from collections.abc import Callable, Mapping
from dataclasses import MISSING, Field, dataclass, field, fields
from typing import Any, NamedTuple, Self

from eal_kernels import method
from eal_nmt.system.errors import UserError


class Rule(NamedTuple):
    """The values that a setting takes."""

    words: str
    holds: Callable[[Any], bool]


def whole(least: int, most: int = 2**31 - 1) -> Rule:
    return Rule(
        f"a whole number from {least:,} to {most:,}",
        lambda v: type(v) is int and least <= v <= most,
    )


def number(words: str, holds: Callable[[float], bool]) -> Rule:
    return Rule(
        f"a number {words}", lambda v: type(v) in (int, float) and math.isfinite(v) and holds(v)
    )


def one_of(*names: str) -> Rule:
    return Rule(f"one of {', '.join(names)}", lambda v: v in names)


def optional(rule: Rule) -> Rule:
    return Rule(rule.words, lambda v: v is None or rule.holds(v))


def require(rule: Rule, **arguments: object) -> None:
    for name, value in arguments.items():
        if not rule.holds(value):
            raise UserError(f"{name} must be {rule.words}, not {value!r}.")


def or_auto(rule: Rule) -> Rule:
    return Rule(f"{rule.words}, or auto", lambda v: v == AUTO or rule.holds(v))


AUTO = "auto"
SCHEDULES = {"muon": (8e-3, 200), "adam": (3e-3, 400)}  # the peak rate and its warm-up, for `tiny`
# Those whose defaults follow from other settings.
DERIVED = frozenset(
    {"train.learning_rate", "train.warmup", "eal.warmup", "eal.layer", "joint.layer"}
)
SWITCH = Rule("true or false", lambda v: type(v) is bool)
POSITIVE = number("above 0", lambda v: v > 0)
SHARE = number("from 0 to 1", lambda v: 0 <= v <= 1)
NOT_NEGATIVE = number("of 0 or more", lambda v: v >= 0)
BELOW_ONE = number("from 0 to below 1", lambda v: 0 <= v < 1)
LAYER = Rule("a layer's number, or average", lambda v: v == "average" or whole(1).holds(v))
UPDATES = Rule("a number of updates, or all", lambda v: v == "all" or whole(0).holds(v))


def setting(
    default: Any, rule: Rule, meaning: str, *, free: bool = False, before: Any = MISSING
) -> Any:
    """Declare a setting. A `free` one changes no result, so a resumed run may change it.

    `before` is the value that runs had before the setting existed. As a default or as `before`,
    None stands for a value that follows from other settings.
    """
    metadata = {"rule": rule, "meaning": meaning, "free": free, "before": before}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class ModelSettings:
    encoder_layers: int = setting(4, whole(1), "layers of the encoder")
    decoder_layers: int = setting(4, whole(1), "layers of the decoder")
    width: int = setting(128, whole(2), "width of embeddings and states")
    ffn_width: int = setting(512, whole(1), "inner width of the feed-forward blocks")
    heads: int = setting(4, whole(1), "attention heads")
    norm: str = setting("pre", one_of("pre", "post"), "layer norm before or after each block")
    positions: str = setting(
        "rotary",
        one_of("rotary", "sinusoidal"),
        "rotate the self-attentions' queries and keys, or add sinusoids to the embeddings",
        before="sinusoidal",
    )
    dropout: float = setting(0.05, BELOW_ONE, "dropout on embeddings and on each block's output")

    def __post_init__(self) -> None:
        if self.width % self.heads or self.width % 2:
            raise UserError(
                f"model.width ({self.width}) must be even and a multiple of "
                f"model.heads ({self.heads})."
            )
        if self.positions == "rotary" and self.width // self.heads % 2:
            raise UserError(
                f"rotary positions need heads of an even width, not {self.width // self.heads}. "
                "Change model.width or model.heads, or set model.positions=sinusoidal."
            )


@dataclass(frozen=True)
class DataSettings:
    subwords: int = setting(4096, whole(1, 1_000_000), "size of the joint vocabulary")
    character_coverage: float = setting(
        0.9999,
        number("from 0.98 to 1", lambda v: 0.98 <= v <= 1),
        "share of the text whose characters get a subword; the rest is spelt in bytes",
    )
    max_tokens: int = setting(512, whole(1, 8192), "pairs with more subwords on a side are skipped")
    temperature: float = setting(
        1.0,
        number("of 1 or more", lambda v: v >= 1),
        "corpora are sampled in proportion to pairs ** (1 / temperature)",
    )


@dataclass(frozen=True)
class TrainSettings:
    max_updates: int = setting(2500, whole(1), "the update after which training ends")
    seed: int = setting(1, whole(0, 2**63 - 1), "seed of weights, data order, dropout and EAL")
    batch_tokens: int = setting(2048, whole(1), "tokens on each side of a batch, with padding")
    accumulate: int = setting(1, whole(1), "batches for each update, on each rank")
    update_batches: int = setting(
        0, whole(0), "batches for each update on all ranks; it sets train.accumulate", before=0
    )
    optimizer: str = setting(
        "muon", one_of("adam", "muon"), "muon takes the layers' matrices", before="adam"
    )
    learning_rate: float = setting(
        AUTO, or_auto(POSITIVE), "the peak rate; auto is 8e-3 for Muon and 3e-3 for Adam"
    )
    warmup: int = setting(
        AUTO, or_auto(whole(1)), "updates until the peak; auto is 200 for Muon and 400 for Adam"
    )
    weight_decay: float = setting(
        0.05, NOT_NEGATIVE, "of the matrices that Muon takes", before=0.05
    )
    average: float = setting(
        0.1,
        SHARE,
        "share of the updates that the weights' moving average spans; 0 is off",
        before=0.0,
    )
    both_ways: int | str = setting(
        0, UPDATES, "first updates that also learn from target to source, or all", before=0
    )
    label_smoothing: float = setting(0.1, BELOW_ONE, "mass spread evenly over the vocabulary")
    clip_norm: float = setting(0.0, NOT_NEGATIVE, "largest gradient norm; 0 is no limit")
    precision: str = setting(
        "auto",
        one_of("auto", "fp32", "bf16", "fp16"),
        "of matrix products; auto follows the device",
    )
    compile: bool = setting(False, SWITCH, "pass the objective through torch.compile")
    cuda_graphs: bool = setting(True, SWITCH, "replay batches as CUDA graphs on a GPU", free=True)
    valid_every: int = setting(500, whole(1), "updates between validations, which also save")
    patience: int = setting(
        0, whole(0), "end after so many validations with no gain; 0 is never", before=0
    )
    bleu_tokenizer: str = setting(
        "auto",
        one_of("auto", "13a", "intl", "zh", "char", "none"),
        "sacrebleu's, for validation and tests; none is multi-bleu on tokenised text",
        before="auto",
    )
    save_every: int = setting(0, whole(0), "also save every so many updates; 0 is off", free=True)
    save_minutes: float = setting(5.0, POSITIVE, "also save after so many minutes", free=True)
    keep_checkpoints: int = setting(5, whole(1), "checkpoints to keep besides the best", free=True)

    def goes_both_ways(self, update: int) -> bool:
        """Whether the update trains both directions. Update 0 is the start."""
        return isinstance(self.both_ways, str) or max(update, 1) <= self.both_ways


@dataclass(frozen=True)
class EalSettings:
    enabled: bool = setting(True, SWITCH, "train with EAL")
    warmup: int = setting(
        None, whole(0), "plain updates first; by default 1/4, or 1/12 with Adam and eal.kl"
    )
    layer: int | str = setting(
        None, LAYER, "decoder layer from 1, or average; by default two thirds of the way up"
    )
    share: float = setting(
        1.0,
        number("from 0.01 to 1", lambda v: 0.01 <= v <= 1),
        "share of each batch's pairs that get the second pass",
        before=1.0,
    )
    word: str = setting(
        "aligned", one_of("aligned", "random"), "the target word to mix in", before="aligned"
    )
    ratio: float = setting(method.RATIO, SHARE, "probability that a source position is mixed")
    gamma: float = setting(
        method.TEACHING_GAMMA, SHARE, "the aligned target's share of a mixed position"
    )
    pooling: str = setting(
        method.POOLING, one_of(*method.POOLINGS), "how the heads' logits are pooled"
    )
    kl: float = setting(
        method.KL, NOT_NEGATIVE, "weight of the KL term between the passes", before=0.0
    )
    backend: str = setting("auto", one_of(*method.BACKENDS), "runs the op and the loss", free=True)


@dataclass(frozen=True)
class JointSettings:
    """JointAlign, which is on for corpora that have links."""

    weight: float = setting(0.05, POSITIVE, "with --links: weight of the links' loss", before=0.05)
    layer: int = setting(
        None,
        whole(1),
        "layer whose first head learns them; by default the last but one",
        before=None,
    )
    full_context: bool = setting(True, SWITCH, "that head sees the whole target", before=True)


@dataclass(frozen=True)
class Settings:
    model: ModelSettings
    data: DataSettings
    train: TrainSettings
    eal: EalSettings
    joint: JointSettings

    @classmethod
    def from_values(cls, values: Mapping[str, Any], place: str = "the settings") -> Self:
        """Build from values by dotted key, such as `eal.gamma`. The rest take their defaults."""
        check(values, place)
        full: dict[str, Any] = {key: entry.default for key, entry in DECLARED.items()}
        full |= values
        layers = full["model.decoder_layers"]
        optimizer = full["train.optimizer"]
        schedule = zip(("train.learning_rate", "train.warmup"), SCHEDULES[optimizer], strict=True)
        full |= {key: value for key, value in schedule if full[key] == AUTO}
        if full["eal.warmup"] is None:
            early = optimizer == "adam" and full["eal.kl"] > 0  # where that measured better
            full["eal.warmup"] = full["train.max_updates"] // (12 if early else method.WARMUP_PARTS)
        if full["eal.layer"] is None:
            full["eal.layer"] = method.default_layer(layers)
        if full["joint.layer"] is None:
            full["joint.layer"] = max(1, layers - 1)
        for key in ("eal.layer", "joint.layer"):
            if full[key] != "average" and full[key] > layers:
                raise UserError(f"{key} is {full[key]} but the decoder has {layers} layers.")
        return cls(**{name: kind(**section(full, name)) for name, kind in SECTIONS.items()})

    @property
    def plain_updates(self) -> int:
        """How many of the run's updates come before EAL."""
        updates = self.train.max_updates
        return min(self.eal.warmup, updates) if self.eal.enabled else updates

    @property
    def passes(self) -> float:
        """What the run costs, in plain updates."""
        return self.passes_until(self.train.max_updates)

    def passes_until(self, update: int) -> float:
        return update + self.eal.share * max(0, update - self.plain_updates)

    def values(self) -> dict[str, Any]:
        return {
            f"{name}.{key}": value
            for name, section in vars(self).items()
            for key, value in vars(section).items()
        }

    def given_values(self) -> dict[str, Any]:
        """Return the values but for those that merely follow from others."""
        values = self.values()
        derived = self.from_values({k: v for k, v in values.items() if k not in DERIVED}).values()
        return {k: v for k, v in values.items() if k not in DERIVED or v != derived[k]}

    def decisive_values(self) -> dict[str, Any]:
        """Return the values that can change a result."""
        values = self.values() if self.eal.enabled else without_eal(self.values())
        if self.train.update_batches:
            del values["train.accumulate"]  # it follows from the number of ranks
        return {key: value for key, value in values.items() if not DECLARED[key].metadata["free"]}


SECTIONS: dict[str, Any] = {entry.name: entry.type for entry in fields(Settings)}
DECLARED: dict[str, Field[Any]] = {
    f"{name}.{entry.name}": entry for name, kind in SECTIONS.items() for entry in fields(kind)
}


def section(values: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Return the values of one section, by their names within it."""
    prefix = f"{name}."
    return {key.removeprefix(prefix): v for key, v in values.items() if key.startswith(prefix)}


def without_eal(values: Mapping[str, Any]) -> dict[str, Any]:
    """Turn EAL off, and drop its other settings, which then change nothing."""
    return {k: v for k, v in values.items() if not k.startswith("eal.")} | {"eal.enabled": False}


def check(values: Mapping[str, Any], place: str) -> None:
    if not isinstance(values, Mapping):
        raise UserError(f"{place} must be a dict such as {{'eal.gamma': 0.2}}, not {values!r}.")
    for key, value in values.items():
        if key not in DECLARED:
            near = _near(str(key))
            hint = f"Did you mean {' or '.join(near)}?" if near else "See `eal train --help`."
            raise UserError(f"{place}: unknown setting {key!r}. {hint}")
        require(DECLARED[key].metadata["rule"], **{f"{place}: {key}": value})


def _near(key: str) -> list[str]:
    """Compare the names alone, since a shared section makes any two keys look alike."""
    names = {known: known.partition(".")[2] for known in DECLARED}
    close = difflib.get_close_matches(key.rpartition(".")[2], names.values(), n=1, cutoff=0.75)
    near = [known for known, name in names.items() if name in close]
    return [known for known in near if known.split(".")[0] == key.split(".")[0]] or near
