"""The ways to read links from a run's attention, and which one a run gets by default."""

from typing import NamedTuple

from eal_nmt.settings import LAYER, Settings
from eal_nmt.system.errors import UserError

READINGS = ("transposed", "plain", "shift", "joint")


class Reading(NamedTuple):
    how: str
    layer: int | str  # from 1, or "average"
    full_context: bool = False


def choose_reading(
    settings: Settings, guided: bool, how: str | None = None, layer: int | str | None = None
) -> Reading:
    """Fill in what the user left open. `guided` says whether the run trained with JointAlign."""
    layers = settings.model.decoder_layers
    if how is not None and how not in READINGS:
        raise UserError(f"the reading must be one of {', '.join(READINGS)}, not {how!r}.")
    if layer is not None and not (
        LAYER.holds(layer) and (isinstance(layer, str) or layer <= layers)
    ):
        raise UserError(f"the layer must be from 1 to {layers}, or average, not {layer!r}.")
    # The defaults are what measured best: see docs/alignment.md.
    how = how or ("joint" if guided else "transposed")
    if how == "joint":
        if not guided:
            raise UserError("the joint reading needs a run that was trained with --links.")
        if layer not in (None, settings.joint.layer):
            raise UserError(
                f"this run's guided head is in layer {settings.joint.layer}. For another layer, "
                "choose another reading."
            )
        return Reading(how, settings.joint.layer, settings.joint.full_context)
    return Reading(how, layer or (1 if how == "shift" else "average"))
