"""Look at a trainer before it trains: refuse what cannot work, and sample its prompts."""

import random
from collections.abc import Sized
from typing import Any

from torch.utils.data import IterableDataset

from eal_kernels.hf import families, trial, words
from eal_kernels.hf.template import Bigrams, bigrams_of_examples
from eal_kernels.hf.turns import find_turns

_SAMPLE_ROWS, _SAMPLE_TOKENS = 1000, 200_000  # the most that is read to find the template


def check(trainer: Any, given_dataset: Any) -> None:
    """`given_dataset` is the training set as it was before the trainer prepared it."""
    args, pretrained = trainer.args, families.find_model(trainer.model)
    if args.n_gpu > 1:
        raise ValueError(
            f"with {args.n_gpu} GPUs in one process the Trainer uses nn.DataParallel, "
            "under which EAL cannot run. Start with torchrun, or set CUDA_VISIBLE_DEVICES."
        )
    _check_trl(trainer, pretrained, given_dataset)
    if not trainer.eal:
        return
    families.cross_attentions(pretrained, trainer.eal.layer)
    if trial.is_reentrant(trainer.model, args) and (not trainer.eal.detach or args.world_size > 1):
        raise ValueError(
            "reentrant checkpointing detaches EAL's queries and keys, and under DDP it cannot "
            "run a layer twice. Set use_reentrant to False in the checkpointing options."
        )


def _check_trl(trainer: Any, pretrained: Any, given_dataset: Any) -> None:
    """Refuse the options of TRL's trainers that would otherwise be ignored."""
    if (kind := getattr(trainer.args, "loss_type", None)) not in (None, "nll", "chunked_nll"):
        raise ValueError(f'EAL trains with the cross-entropy, so loss_type cannot be "{kind}"')
    weight = getattr(trainer.args, "router_aux_loss_coef", None)
    config = pretrained.config.get_text_config()
    if weight is not None and weight != getattr(config, "router_aux_loss_coef", weight):
        raise ValueError("with EAL, set router_aux_loss_coef in the model's config alone")
    if trainer.eal and _has_mask(given_dataset) and not _has_mask(trainer.train_dataset):
        raise ValueError(
            f"packing drops the dataset's {words.MASK}. Use padding_free=True in its place, or "
            "remove that column, so that the shared template is left out."
        )


def _has_mask(dataset: Any) -> bool:
    return words.MASK in (getattr(dataset, "column_names", None) or ())


def sample_prompts(trainer: Any) -> list[Bigrams]:
    """Read the same sample of the training set on every rank, and after resuming.

    A stream gives none, since it might be readable only once.
    """
    dataset, pretrained = trainer.train_dataset, families.find_model(trainer.model)
    if isinstance(dataset, IterableDataset) or not isinstance(dataset, Sized):
        return []
    rows = random.Random(0).sample(range(len(dataset)), min(len(dataset), _SAMPLE_ROWS))
    collate = trainer._get_collator_with_removed_columns(trainer.data_collator, "training")
    examples, tokens = [], 0
    with trial.no_trace(trainer.model, trainer.args.device):  # A collator may draw at random.
        for row in rows:
            batch = collate([trainer.train_dataset[row]])
            turns = find_turns(pretrained, batch)
            examples += bigrams_of_examples(batch["input_ids"], turns)
            if (tokens := tokens + batch["input_ids"].numel()) > _SAMPLE_TOKENS:
                break
    return examples
