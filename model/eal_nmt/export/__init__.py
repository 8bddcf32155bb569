"""A run as a model for other tools: Hugging Face's transformers, or CTranslate2."""

import importlib.util
from pathlib import Path

from eal_nmt.export.folder import new_folder
from eal_nmt.settings import one_of, require
from eal_nmt.system.errors import UserError

PACKAGES = {"hf": "transformers", "ct2": "ctranslate2"}  # what each format needs


def export(path: Path, format: str, out: Path, *, int8: bool = False) -> list[str]:
    """Write the folder `out`, and return the tags of which one must start each source, if any."""
    require(one_of(*PACKAGES), format=format)
    if int8 and format != "ct2":
        raise UserError("int8 is an option of the ct2 format only.")
    if importlib.util.find_spec(PACKAGES[format]) is None:
        raise UserError(
            f"the {format} format needs the export extra (missing: {PACKAGES[format]}). In a "
            'checkout of eal-kernels, run: pip install ".[export]"'
        )
    from eal_nmt.export.exportable import Exportable

    with new_folder(out) as folder:
        run = Exportable.load(path)
        if format == "hf":
            from eal_nmt.export.hf import write_hf

            write_hf(run, folder)
        else:
            from eal_nmt.export.ct2 import write_ct2

            write_ct2(run, folder, int8)
    return run.tags_to_choose
