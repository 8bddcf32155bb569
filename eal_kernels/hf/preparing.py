"""Look at a trainer before it trains: refuse what cannot work, and sample its prompts."""

import random
from collections.abc import Sequence, Sized
from typing import Any

from torch.utils.data import IterableDataset
from transformers import Trainer

from eal_kernels.hf import families, trial, words
from eal_kernels.hf.collating import collate_with_masks
from eal_kernels.hf.template import Prompt, read_prompts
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
    parallelism = getattr(trainer.accelerator, "parallelism_config", None)
    if any(getattr(parallelism, name, False) for name in ("cp_enabled", "sp_enabled")):
        raise ValueError("context and sequence parallelism would part a source from its target")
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
    is_packed = trainer.eal and getattr(trainer.args, "packing", False)
    if is_packed and words.MASK in next(iter(given_dataset), ()):
        raise ValueError(
            f"packing drops the dataset's {words.MASK}. Use padding_free=True in its place, or "
            "remove that column, so that the shared template is left out."
        )


def check_bases(later_bases: Sequence[type]) -> None:
    """EAL takes the place of the loss of the trainers that it precedes, so they may have none."""
    for base in later_bases:
        is_sft = base.__module__.startswith("trl.") and base.__name__ == "SFTTrainer"
        if "compute_loss" in vars(base) and base is not Trainer and not is_sft:
            raise TypeError(
                f"EAL's loss would replace that of {base.__name__}. Put {base.__name__} first "
                "among the bases, and have its compute_loss call super().compute_loss."
            )


def sample_prompts(trainer: Any) -> list[Prompt]:
    """Read the same sample of the training set on every rank, and after resuming.

    A stream gives none, since it might be readable only once. Nor does a loader of the user's.
    """
    dataset, pretrained = trainer.train_dataset, families.find_model(trainer.model)
    loader = getattr(trainer.get_train_dataloader, "__func__", None)
    is_stream = isinstance(dataset, IterableDataset) or not isinstance(dataset, Sized)
    if is_stream or loader is not Trainer.get_train_dataloader:
        return []
    rows = random.Random(0).sample(range(len(dataset)), min(len(dataset), _SAMPLE_ROWS))
    collate = trainer._get_collator_with_removed_columns(trainer.data_collator, "training")
    prompts, tokens, size = [], 0, trainer.args.per_device_train_batch_size
    with trial.no_trace(trainer.model, trainer.args.device):  # A collator may draw at random.
        for start in range(0, len(rows), size):
            examples = [dataset[row] for row in rows[start : start + size]]
            batch = trainer._prepare_inputs(collate_with_masks(collate, trainer.args, examples))
            prompts += read_prompts(batch.get("input_ids"), find_turns(pretrained, batch))
            if (tokens := tokens + batch["input_ids"].numel()) > _SAMPLE_TOKENS:
                break
    return prompts
