"""A new run whose weights are the mean of another's last checkpoints."""

from dataclasses import replace

import torch

from eal_nmt.runs.corpora import places, seen_from
from eal_nmt.runs.folder import RunFolder
from eal_nmt.runs.storage import write_tensors
from eal_nmt.settings import optional, require, whole
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import counted, say


def average(run: RunFolder, last: int | None, out: RunFolder) -> list[int]:
    """Write `out`, and return the updates that were averaged.

    By default those are the run's last quarter: earlier weights would make the mean worse.
    """
    require(optional(whole(1)), last=last)
    record = run.record()
    # An older checkpoint may be there because it is the best. It is not among the last.
    updates = run.checkpoints.updates()[-record.settings.train.keep_checkpoints :]
    late = [update for update in updates if 4 * update >= 3 * updates[-1]]
    too_few = len(late) < 2 if last is None else len(updates) < last
    if too_few:
        saved = counted(len(updates), "checkpoint")
        raise UserError(
            f"{run.path} has {saved}, {len(late)} of them from its last quarter: too few to "
            "average. Train with --save-every and train.keep_checkpoints, or choose --last."
        )
    updates = late if last is None else updates[-last:]
    if len(updates) > len(late):
        say(f"note: update {updates[0]} is early in the run, which often makes the mean worse")
    totals: dict[str, torch.Tensor] = {}
    for update in updates:
        for name, weight in run.checkpoints.weights(update).items():
            totals[name] = totals.get(name, 0) + weight.double()
    with out.locked():
        if out.is_used():
            raise UserError(f"{out.path} holds a run already. Choose another --out.")
        data = {
            kind: [corpus | {"files": seen_from(out, places(run, corpus))} for corpus in corpora]
            for kind, corpora in record.data.items()
        }
        out.write(replace(record, data=data), run.subwords(record))
        weights = {name: (total / len(updates)).float() for name, total in totals.items()}
        write_tensors(out.weights_path, weights, {"update": updates[-1], "averaged": updates})
    return updates
