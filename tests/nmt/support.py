"""Small corpora, small models and ways to run `eal` on them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import torch

from eal_nmt.batch import BOS, EOS, PAD, Batch
from eal_nmt.objective import Objective
from eal_nmt.runs.folder import RunFolder
from eal_nmt.settings import Settings
from eal_nmt.training.ranks import Ranks
from eal_nmt.training.updater import Updater
from eal_nmt.transformer import Transformer

ROOT = Path(__file__).parents[2]
VOCABULARY, FIRST_TEXT_ID = 40, 6
SMALL = {
    "model.encoder_layers": 1,
    "model.decoder_layers": 2,
    "model.width": 32,
    "model.ffn_width": 32,
    "model.heads": 2,
    "data.subwords": 400,
    "train.batch_tokens": 256,
    "train.warmup": 10,
    "train.precision": "fp32",
}


def write(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def pairs_of(data, name="train"):
    sides = ((data / f"{name}.{side}").read_text().splitlines() for side in ("src", "tgt"))
    return list(zip(*sides, strict=True))


def without_valid(arguments):
    place = arguments.index("--valid")
    return arguments[:place] + arguments[place + 3 :]


def train_arguments(data, out, *extra, **values):
    """Arguments that train a very small model on `data`. `a__b=1` sets `a.b`."""
    values = SMALL | {key.replace("__", "."): value for key, value in values.items()}
    arguments = ["train", "--out", out, "--device", "cpu", *extra]
    if not {"--preset", "--recipe", "--init-from", "--config"} & set(map(str, extra)):
        arguments += ["--preset", "tiny"]
    for flag, name in (("--train", "train"), ("--valid", "valid")):
        if flag not in extra:
            arguments += [flag, data / f"{name}.src", data / f"{name}.tgt"]
    return [*arguments, *(f"--set={key}={value}" for key, value in values.items())]


def launch(*arguments, python=("-m", "eal_nmt"), **options):
    """Start a process of its own, from the checkout."""
    path = os.pathsep.join([str(ROOT), str(ROOT / "model")])
    return subprocess.Popen(
        [sys.executable, *python, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"},
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options,
    )


def rows(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def results(run):
    """The bytes of all that a resumed run must reproduce."""
    return {name: (run / name).read_bytes() for name in ("metrics.jsonl", "model.safetensors")}


def course(run):
    """The same for a run that once ended earlier, and was validated there."""
    log = [row for row in rows(run) if row["update"] % 25 == 0]
    tensors, state = RunFolder(run).last_checkpoint()
    losses = [{k: v for k, v in row.items() if not k.startswith("valid")} for row in log]
    return losses, state.update, {name: tensor.tolist() for name, tensor in tensors.items()}


def random_batch(lengths, seed=0):
    """A batch with these (source, target) lengths, without BOS and EOS."""
    generator = torch.Generator().manual_seed(seed)

    def side(counts, prefix):
        lines = [
            torch.randint(FIRST_TEXT_ID, VOCABULARY, (count,), generator=generator).tolist()
            for count in counts
        ]
        return torch.tensor(
            [[*prefix, *ids, EOS] + [PAD] * (max(counts) - len(ids)) for ids in lines]
        )

    return Batch(side([m for m, _ in lengths], []), side([n for _, n in lengths], [BOS]))


def label_count(*batches):
    return sum(int((batch.labels != PAD).sum()) for batch in batches)


def small_settings(**values):
    dotted = {key.replace("__", "."): value for key, value in values.items()}
    return Settings.from_values(SMALL | {"model.dropout": 0.0} | dotted)


def small_objective(**values):
    settings = small_settings(**values)
    torch.manual_seed(0)
    model = Transformer(settings.model, VOCABULARY)
    return Objective(model, settings, FIRST_TEXT_ID)


def small_updater(ranks=None, **values):
    ranks = ranks or Ranks(torch.device("cpu"))
    objective = small_objective(**values).to(ranks.device)
    return Updater(objective, small_settings(**values).train, ranks)


def flat_weights(updater):
    return torch.cat([p.detach().flatten() for p in updater.parameters.values()])


def flat_gradient(module):
    return torch.cat([p.grad.flatten() for p in module.parameters()])


def compare_arguments(data, out, *extra, **values):
    """Arguments that compare very small models: 6 updates, of which 2 are EAL's warm-up."""
    values = {"train__max_updates": 6, "eal__warmup": 2, "train__valid_every": 3} | values
    return ["compare", *train_arguments(data, out, *extra, **values)[1:]]


def cells(text):
    """The cells of a comparison's table, by arm and column."""
    header, _, *lines = (
        [c.strip() for c in x.split("|")[1:-1]] for x in text.splitlines() if x[:1] == "|"
    )
    return {line[0]: dict(zip(header, line, strict=True)) for line in lines}
