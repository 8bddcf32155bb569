"""The ways to read links from a model, and which one suits a run's training."""

from typing import NamedTuple

from eal_nmt.runs.record import Record
from eal_nmt.settings import LAYER
from eal_nmt.system.errors import UserError

# What the weights of each reading are, in the words of a picture.
READINGS = {
    "hmm": "link probability",
    "combined": "attention × similarity",
    "transposed": "attention, over the target",
    "plain": "attention",
    "shift": "attention, one step later",
    "joint": "attention of the guided head",
}
# From here on the mixing teaches most of what it can: see the sweep in docs/results.md.
_LEAST_GAMMA_THAT_TEACHES = 0.5


class Reading(NamedTuple):
    name: str
    layer: int | str  # from 1, or "average"
    full_context: bool = False
    both_ways: bool = False  # the weights also translate from target to source

    def __str__(self) -> str:
        text = f"{self.name} reading, layer {self.layer}"
        return f"{text}, both ways" if self.both_ways else text


def require_layer(layer: int | str | None, layers: int) -> None:
    if layer is not None and not (
        LAYER.holds(layer) and (isinstance(layer, str) or layer <= layers)
    ):
        raise UserError(f"the layer must be from 1 to {layers}, or average, not {layer!r}.")


def choose_reading(
    record: Record, update: int, name: str | None = None, layer: int | str | None = None
) -> Reading:
    """Fill in what the user left open, for the run's weights from `update`."""
    settings = record.settings
    layers, eal = settings.model.decoder_layers, settings.eal
    if name is not None and name not in READINGS:
        raise UserError(f"the reading must be one of {', '.join(READINGS)}, not {name!r}.")
    require_layer(layer, layers)
    name = name or ("joint" if record.guided else "hmm")
    both_ways = settings.train.goes_both_ways(update) and update > 0
    if name == "joint":
        if not record.guided:
            raise UserError("the joint reading needs a run that was trained with --links.")
        if layer not in (None, settings.joint.layer):
            raise UserError(
                f"this run's guided head is in layer {settings.joint.layer}. For another layer, "
                "choose another reading."
            )
        return Reading(name, settings.joint.layer, settings.joint.full_context, both_ways)
    taught = (
        update > settings.plain_updates and eal.ratio > 0 and eal.gamma >= _LEAST_GAMMA_THAT_TEACHES
    )
    default = eal.layer if taught else "average"
    return Reading(name, layer or (1 if name == "shift" else default), both_ways=both_ways)
