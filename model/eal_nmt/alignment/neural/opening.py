"""From the options to a model that aligns, with its reverse model."""

import importlib.util
from dataclasses import replace

from eal_nmt.alignment.interface import WordAligner
from eal_nmt.alignment.neural.attention import RunAligner
from eal_nmt.alignment.neural.base import NeuralAligner
from eal_nmt.alignment.neural.readings import choose_reading
from eal_nmt.alignment.options import AlignerOptions, ModelClasses, is_hugging_face
from eal_nmt.runs.folder import RunFolder
from eal_nmt.system.devices import choose_device
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import AnyPath, as_path


def open_models(
    name: AnyPath, options: AlignerOptions, table: WordAligner | None, classes: ModelClasses
) -> NeuralAligner:
    model = _open(name, options, "--to", classes)
    if options.reverse_model is not None:
        swapped = replace(
            options, prefix=None, to=options.source_language, source_language=options.to
        )
        model.reverse = _open(options.reverse_model, swapped, "--from", classes)
    elif options.source_language and isinstance(model, RunAligner):
        raise UserError("--from needs a run for the other direction. Give --reverse-model.")
    if table is not None and model.reading.name != "hmm":
        raise UserError("--aligner goes with a model's hmm reading. Give --reading hmm.")
    model.table = table
    return model


def _open(
    name: AnyPath, options: AlignerOptions, flag: str, classes: ModelClasses
) -> NeuralAligner:
    """`flag` is the option that names the language which this model translates into."""
    device = choose_device(options.device)
    if is_hugging_face(name):
        if importlib.util.find_spec("transformers") is None:
            raise UserError(f"{name} is no run. For a Hugging Face model, install eal-kernels[hf].")
        from eal_nmt.alignment.neural.pretrained import open_pretrained

        return open_pretrained(str(name), device, options, classes())
    run = RunFolder(as_path(name))
    record, trained = run.record(), run.load(device)
    if options.prefix is not None:
        raise UserError("--prefix goes with a Hugging Face model.")
    reading = choose_reading(record, run.weights_update() or 0, options.reading, options.layer)
    return RunAligner(trained, record.language(options.to, flag), reading, str(name))
