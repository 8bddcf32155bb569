"""Where a run's settings come from: the request, the run that it starts from, or its folder."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from eal_nmt.runs.folder import RunFolder
from eal_nmt.runs.record import Record
from eal_nmt.settings import AUTO, DECLARED, DERIVED, Settings
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import say
from eal_nmt.training import plan
from eal_nmt.training.request import Request
from eal_nmt.training.updater import learning_rate

# The settings that trained weights depend on.
_SHAPES = [key for key in DECLARED if key.startswith("model.") and key != "model.dropout"]
_SHAPES += ["data.subwords", "data.character_coverage"]


def new_settings(
    request: Request, ranks: int, planned: dict[str, Any]
) -> tuple[Settings, dict[str, Any] | None]:
    """Return a new run's settings, and what it takes over from the run that it starts from."""
    asked = request.asked.expanded()
    if request.init_from is None:
        return for_ranks(planned, asked, ranks), None
    parent = _inherit(request.init_from, asked)
    if changed := _changed_shapes(parent["settings"], asked):
        key, (was, now) = next(iter(changed.items()))
        raise UserError(
            f"{key} is {now}, but the weights of {request.init_from} were made with {was}. "
            "Leave it out, or train a new model without --init-from."
        )
    return for_ranks(parent["settings"], asked, ranks), parent


def _changed_shapes(old: Mapping[str, Any], asked: Mapping[str, Any]) -> dict[str, Any]:
    """Check this before building the settings, where it would show as some other key's fault."""
    return {key: (old[key], asked[key]) for key in _SHAPES if asked.get(key, old[key]) != old[key]}


def stored_settings(request: Request, stored: Record, ranks: int) -> Settings:
    """Return the settings to go on with. What the request leaves open stays as it is stored."""
    run, old = RunFolder(request.out), stored.settings.values()
    if run.weights_path.exists() and not run.checkpoints.updates():
        raise UserError(
            f"{run.path} holds weights but no checkpoint to resume from. To train them "
            f"further, use --init-from {run.path} and another --out."
        )
    # A preset or a recipe may have changed since the run began with it.
    same_names = request.asked.names() == stored.named
    asked = request.asked.values if same_names else request.asked.expanded()
    refuse_changes(run, name_changes(_changed_shapes(old, asked)))
    # Ranks and accumulation can be traded: an update is made of the same batches.
    batches = old["train.accumulate"] * stored.world_size
    settings = for_ranks(old | {"train.accumulate": max(1, batches // ranks)}, asked, ranks)
    new, changed = settings.values(), changed_settings(stored.settings, settings)
    if new["train.accumulate"] * ranks == batches:
        changed.pop("train.accumulate", None)
    elif ranks != stored.world_size:
        changed["the number of ranks"] = stored.world_size, ranks
    if _may_end_at(run, new["train.max_updates"]):
        changed.pop("train.max_updates", None)
    changed.pop("train.patience", None)  # It says only where the run ends.
    parent = (stored.parent or {}).get("run")
    if request.init_from is not None and str(request.init_from) != parent:
        changed["--init-from"] = parent, request.init_from
    refuse_changes(run, name_changes(changed))
    _note_stored(request, stored, settings)
    return settings


def _note_stored(request: Request, stored: Record, settings: Settings) -> None:
    """Name the settings that a new run of the same command would not get."""
    fresh = {key: entry.default for key, entry in DECLARED.items()}
    if request.asked.is_auto:  # these have no default to differ from
        fresh = {key: value for key, value in fresh.items() if key not in plan.KEYS}
    fresh |= (stored.parent or {}).get("settings", {}) | request.asked.expanded()
    fresh = {key: v for key, v in fresh.items() if key not in DERIVED or v not in (None, AUTO)}
    values = settings.decisive_values()
    if unusual := [f"{key}={v}" for key, v in values.items() if fresh.get(key, v) != v]:
        say(f"note: the run keeps the settings that it has stored: {', '.join(unusual).lower()}")


def changed_settings(old: Settings, new: Settings) -> dict[str, Any]:
    """Return the old and the new value of each change that can alter a result."""
    before, now = old.decisive_values(), new.decisive_values()
    return {key: (was, now[key]) for key, was in before.items() if now.get(key, was) != was}


def name_changes(changed: Mapping[str, Any]) -> list[str]:
    return [f"{key} was {was} and is now {now}" for key, (was, now) in changed.items()]


def refuse_changes(run: RunFolder, changes: list[str]) -> None:
    if changes:
        raise UserError(
            f"{run.path} holds a run with other settings or data: {'; '.join(changes)}. "
            "Repeat its command to resume it, or choose another --out."
        )


def _may_end_at(run: RunFolder, update: int) -> bool:
    saved = max(run.checkpoints.updates(), default=0)
    validated = any(row["update"] == update and "valid_loss" in row for row in run.rows())
    return update > saved or (update == saved and validated)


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


def _inherit(path: Path, asked: Mapping[str, Any]) -> dict[str, Any]:
    """Return what a run takes over from the one that it starts from."""
    parent = RunFolder(path)
    settings, update = parent.record().settings, parent.weights()[1]["update"]
    values = {key: value for key, value in settings.values().items() if not key.startswith("eal.")}
    # The model needs no warm-up for EAL, and the full peak rate would undo some of its training.
    rate = learning_rate(settings.train, max(update, settings.train.warmup))
    planned = asked.get("train.max_updates", settings.train.max_updates)
    warmup = max(1, min(settings.train.warmup, planned // 10))
    values |= {"eal.warmup": 0, "train.learning_rate": rate, "train.warmup": warmup}
    if values["train.both_ways"] != "all":
        values["train.both_ways"] = 0  # that part of the training is over
    return {"run": str(path), "update": update, "settings": values}
