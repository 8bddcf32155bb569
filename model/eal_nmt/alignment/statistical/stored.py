"""The file of a trained statistical aligner: safetensors, so that reading it runs no code."""

import dataclasses
import hashlib
import json
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load as from_bytes
from safetensors.numpy import save as to_bytes

from eal_nmt.alignment.statistical import table as tables
from eal_nmt.alignment.statistical.aligner import Method, StatisticalAligner
from eal_nmt.alignment.statistical.em import Jumps
from eal_nmt.alignment.statistical.posteriors import JUMPS
from eal_nmt.alignment.statistical.vocabulary import Vocabulary
from eal_nmt.data.formats.lines import read_blocks
from eal_nmt.system.errors import UserError

FORMAT, _NOTE = 1, "eal-aligner"
_Arrays = dict[str, np.ndarray]


def as_file(aligner: StatisticalAligner) -> bytes:
    """Entries at the floor are left out, since a pair that is missing has that probability."""
    starts, entries, null = aligner.table
    floor = np.float32(aligner.method.step(hmm=False).floor)
    slots = np.flatnonzero((entries["probs"] > floor).any(1))
    arrays = {
        "words": np.frombuffer(json.dumps([*aligner.vocabulary.numbers]).encode(), np.uint8),
        "sizes": np.diff(slots.searchsorted(starts)),
        "targets": entries["target"][slots],
        "chances": entries["probs"][slots],
        "null": null,
        "jump_kinds": aligner.jumps.kinds,
        "jumps": aligner.jumps.weights,
    }
    method = dataclasses.asdict(aligner.method)
    note = {"format": FORMAT, "method": method, "sha256": _digest(arrays, method)}
    return to_bytes(arrays, {_NOTE: json.dumps(note)})


def read(path: Path, threads: int | None) -> StatisticalAligner:
    if not path.is_file():
        raise UserError(f"there is no file {path}. `eal align --save` writes an aligner.")
    content = path.read_bytes()
    # Up to 0.8.0, a name such as a.gz was not compressed. Its header's JSON starts at byte 8.
    if content[8:10] != b'{"':
        content = b"".join(read_blocks(path))
    try:
        header = content[8 : 8 + int.from_bytes(content[:8], "little")]
        note = json.loads(json.loads(header)["__metadata__"][_NOTE])
        if note["format"] != FORMAT:
            raise UserError(
                f"{path} has format {note['format']}, and this version reads {FORMAT}. "
                "Upgrade eal-kernels."
            )
        arrays = from_bytes(content)
        if _digest(arrays, note["method"]) != note["sha256"]:
            raise ValueError
        method = Method(**note["method"] | {"stems": tuple(note["method"]["stems"])})
        return _built(arrays, method, threads)
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged, or is not a file of `eal align --save`.") from error


def _built(arrays: _Arrays, method: Method, threads: int | None) -> StatisticalAligner:
    vocabulary = Vocabulary(method.stems, json.loads(arrays["words"].tobytes()))
    sizes, targets, probs, null, kinds, jumps = (
        arrays[name] for name in ("sizes", "targets", "chances", "null", "jump_kinds", "jumps")
    )
    # The compiled loops check no index.
    ids, entries = len(vocabulary.numbers), sizes.sum()
    shapes = [array.shape for array in (sizes, targets, probs, null, kinds, jumps)]
    if shapes != [(ids,), (entries,), (entries, 2), (ids, 2), (ids, 2), (2, len(jumps[0]), JUMPS)]:
        raise ValueError
    if max(vocabulary.numbers.values()) >= ids or sizes.min() < 0:
        raise ValueError
    if not 0 <= kinds.min() <= kinds.max() < len(jumps[0]):
        raise ValueError
    table = tables.build(sizes, targets, probs, null)
    return StatisticalAligner(method, vocabulary, table, Jumps(kinds, jumps), threads)


def _digest(arrays: _Arrays, method: object) -> str:
    digest = hashlib.sha256(json.dumps(method).encode())
    for name in sorted(arrays):
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()
