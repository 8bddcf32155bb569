"""Where a run's settings and subwords come from: the request, another run, or its own folder."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from eal_nmt.data.formats.corpus import Bitext
from eal_nmt.data.subwords import Subwords, adopt
from eal_nmt.runs.corpora import describe
from eal_nmt.runs.folder import RunFolder
from eal_nmt.runs.record import Record
from eal_nmt.settings import AUTO, DECLARED, DERIVED, Settings
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import say
from eal_nmt.training import plan
from eal_nmt.training.ranks import Ranks
from eal_nmt.training.request import Request, Texts
from eal_nmt.training.updater import learning_rate

# The settings that trained weights depend on. A change to one is refused before the settings are
# built, where it would show as some other key's fault.
_SHAPES = [key for key in DECLARED if key.startswith("model.") and key != "model.dropout"]
_SHAPES += ["data.subwords", "data.character_coverage"]

Origin = tuple[Settings, Subwords, dict[str, Any] | None]  # the last is the record's `parent`


def from_scratch(request: Request, train: list[Bitext], ranks: Ranks) -> Origin:
    planned = plan.choose(request, train, ranks.device, ranks.count)
    settings = for_ranks(planned, request.asked.expanded, ranks.count)
    subwords = plan.new_subwords(request, settings.data, train)
    if len(subwords) < settings.data.subwords and not request.subwords:
        say(
            f"the training text gives only {len(subwords):,} subwords, so the vocabulary "
            f"shrinks from {settings.data.subwords:,} to that"
        )
    return settings, subwords, None


def from_parent(request: Request, path: Path, ranks: int) -> Origin:
    """Take over what the run at `path` was trained with, but for EAL's settings."""
    parent, asked, languages = RunFolder(path), request.asked.expanded, request.languages()
    record, update = parent.record(), parent.weights()[1]["update"]
    train, subwords = record.settings.train, parent.subwords(record)
    values = {k: v for k, v in record.settings.values().items() if not k.startswith("eal.")}
    for key in _SHAPES:
        if asked.get(key, values[key]) != values[key]:
            raise UserError(
                f"{key} is {asked[key]}, but the weights of {path} were made with {values[key]}. "
                "Leave it out, or train a new model without --init-from."
            )
    if not set(languages) <= set(subwords.languages) or (subwords.languages and not languages):
        raise UserError(
            f"the corpora's language tags ({', '.join(languages) or 'none'}) must be among "
            f"those of {path} ({', '.join(subwords.languages) or 'none'})."
        )
    # The model needs no warm-up for EAL, and the full peak rate would undo some of its training.
    rate = learning_rate(train, max(update, train.warmup))
    warmup = max(1, min(train.warmup, asked.get("train.max_updates", train.max_updates) // 10))
    values |= {"eal.warmup": 0, "train.learning_rate": rate, "train.warmup": warmup}
    if train.both_ways != "all":
        values["train.both_ways"] = 0  # that part of the training is over
    inherited = {"run": str(path), "update": update, "settings": values}
    return for_ranks(values, asked, ranks), subwords, inherited


def from_folder(request: Request, stored: Record, texts: Texts, ranks: int) -> Origin:
    """Refuse what differs from the stored run. What the request leaves open stays as it is."""
    run, old = RunFolder(request.out), stored.settings.values()
    if run.weights_path.exists() and not run.checkpoints.updates():
        raise UserError(
            f"{run.path} holds weights but no checkpoint to resume from. To train them "
            f"further, use --init-from {run.path} and another --out."
        )
    # A preset or a recipe may have changed since the run began with it.
    same_names = request.asked.names == stored.named
    asked = request.asked.values if same_names else request.asked.expanded
    _refuse(run, name_changes({key: old[key] for key in _SHAPES}, asked))
    # Ranks and accumulation can be traded: an update is made of the same batches.
    batches = old["train.accumulate"] * stored.world_size
    settings = for_ranks(old | {"train.accumulate": max(1, batches // ranks)}, asked, ranks)
    before, now = stored.settings.decisive_values(), settings.decisive_values()
    if settings.train.accumulate * ranks == batches:
        now.pop("train.accumulate", None)
    else:
        before["the number of ranks"], now["the number of ranks"] = stored.world_size, ranks
    if _may_end_at(run, settings.train.max_updates):
        del now["train.max_updates"]
    del now["train.patience"]  # It says only where the run ends.
    if request.init_from is not None:
        before["--init-from"] = (stored.parent or {}).get("run")
        now["--init-from"] = str(request.init_from)
    changes = [*name_changes(before, now), *_changed_texts(texts, stored, run)]
    subwords = run.subwords(stored)
    if request.subwords and adopt(request.subwords, stored.languages) != subwords.model:
        changes.append(f"its subwords are not those of {request.subwords}")
    _refuse(run, changes)
    _note_stored(request, stored, settings)
    return settings, subwords, stored.parent


def name_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """A key that only one side has is no change."""
    changed = [key for key in old if key in new and new[key] != old[key]]
    return [f"{key} was {old[key]} and is now {new[key]}" for key in changed]


def _changed_texts(texts: Texts, stored: Record, run: RunFolder) -> Iterator[str]:
    for kind, given in (("train", texts.train), ("valid", texts.valid)):
        described = [] if kind == "valid" and stored.held_out else stored.data[kind]
        if [bitext.language for bitext in given] != [old["language"] for old in described]:
            yield f"the number or the languages of the --{kind} corpora differ"
            continue
        for bitext, old in zip(given, described, strict=True):
            new = describe(bitext, run)
            if ("links" in new) != ("links" in old):
                yield "only one of the two has --links"
            for key in ("weight", "back_translated"):
                if new[key] != old[key]:
                    yield f"{bitext.name} had {key} {old[key]} and now has {new[key]}"
            for side in ("source", "target", "links"):
                if side in new and side in old and new[side]["sha256"] != old[side]["sha256"]:
                    yield f"the text of {new[side]['name']} (--{kind}) differs"


def _refuse(run: RunFolder, changes: list[str]) -> None:
    if changes:
        raise UserError(
            f"{run.path} holds a run with other settings or data: {'; '.join(changes)}. "
            "Repeat its command to resume it, or choose another --out."
        )


def _may_end_at(run: RunFolder, update: int) -> bool:
    saved = max(run.checkpoints.updates(), default=0)
    validated = any(row["update"] == update and "valid_loss" in row for row in run.rows())
    return update > saved or (update == saved and validated)


def _note_stored(request: Request, stored: Record, settings: Settings) -> None:
    """Name the settings that a new run of the same command would not get."""
    fresh = {key: entry.default for key, entry in DECLARED.items()}
    if request.asked.is_auto:  # these have no default to differ from
        fresh = {key: value for key, value in fresh.items() if key not in plan.KEYS}
    fresh |= (stored.parent or {}).get("settings", {}) | request.asked.expanded
    fresh = {key: v for key, v in fresh.items() if key not in DERIVED or v not in (None, AUTO)}
    values = settings.decisive_values()
    if unusual := [f"{key}={v}" for key, v in values.items() if fresh.get(key, v) != v]:
        say(f"note: the run keeps the settings that it has stored: {', '.join(unusual).lower()}")


def for_ranks(inherited: dict[str, Any], asked: Mapping[str, Any], ranks: int) -> Settings:
    """Build the settings, with `train.update_batches` shared out among the ranks."""
    settings = Settings.from_values(inherited | {**asked})
    if not (batches := settings.train.update_batches):
        return settings
    if batches % ranks or asked.get("train.accumulate", 1) not in (1, batches // ranks):
        raise UserError(
            f"train.update_batches is {batches}, so the number of ranks ({ranks}) must divide it, "
            "and it sets train.accumulate. Change it, or set it to 0."
        )
    return replace(settings, train=replace(settings.train, accumulate=batches // ranks))
