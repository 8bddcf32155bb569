"""`Trainer` and `Seq2SeqTrainer` with the EAL loss."""

import functools
import warnings
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase, Seq2SeqTrainer, Trainer
from transformers.trainer_utils import get_last_checkpoint
from transformers.utils import is_accelerate_available

from eal_kernels import method
from eal_kernels.hf import collating, families, fusing, preparing, stored, trial, words, wrappers
from eal_kernels.hf.config import EalConfig, check_whole
from eal_kernels.hf.heads import Scoring
from eal_kernels.hf.loss import Step, eal_step, plain_step
from eal_kernels.hf.template import Template


class EalTrainer(Trainer):
    """A drop-in `Trainer` that adds the second pass after a warm-up of plain updates.

    Evaluation is its parent's. From the first EAL update on, the logged `loss` is the sum of
    `first_loss`, `eal_loss` and `kl_loss`. Checkpoints hold `eal` and `eal_warmup`. To add EAL to
    TRL's trainer, inherit from both: `class Both(EalTrainer, trl.SFTTrainer): ...`

    Args:
        eal: How to mix, or False for a baseline that has only the fused cross-entropy.
        eal_warmup: The number of plain updates. The default is a quarter of the planned ones.
        fused_loss: As for `eal_loss`.
    """

    # Private names start with `_eal`, so that another trainer's cannot collide with them.

    def __init__(
        self,
        *args: Any,
        eal: EalConfig | Literal[False] | None = None,
        eal_warmup: int | None = None,
        fused_loss: bool | None = None,
        **kwargs: Any,
    ) -> None:
        if not is_accelerate_available():
            raise ModuleNotFoundError(
                f"{type(self).__name__} needs accelerate. Install eal-kernels[hf], or: "
                "pip install --upgrade accelerate",
                name="accelerate",
            )
        if not (eal is None or eal is False or isinstance(eal, EalConfig)):
            raise TypeError(f"eal must be an EalConfig or False, not {type(eal).__name__}")
        if eal_warmup is not None:
            check_whole("eal_warmup", eal_warmup, 0)
        fusing.check_forced(fused_loss)
        bases = type(self).__mro__
        preparing.check_bases(bases[bases.index(EalTrainer) + 1 :])
        super().__init__(*args, **kwargs)
        self.fused_loss, self._eal_template = fused_loss, Template()
        self.eal, self.eal_warmup = EalConfig() if eal is None else eal, eal_warmup
        self._eal_was_given, self._eal_tried = eal is not None, False
        # The first update of which the terms are not logged yet, and their sums since.
        self._eal_unlogged: tuple[int, dict[str, Tensor]] | None = None
        pretrained = families.find_model(self.model)
        families.save_positions(pretrained)
        if not families.is_causal(pretrained):
            # transformers 5.10 to 5.14 would leave each sentence's first label out of the count.
            self._loss_shifts_labels = False
        preparing.check(self, args[3] if len(args) > 3 else kwargs.get("train_dataset"))

    def train(
        self, resume_from_checkpoint: str | bool | None = None, *args: Any, **kwargs: Any
    ) -> Any:
        checkpoint = resume_from_checkpoint
        if checkpoint is True:
            checkpoint = get_last_checkpoint(self.args.output_dir)
        if checkpoint:
            self._eal_resume(Path(str(checkpoint)))
        self._eal_tried, self._eal_template = False, Template()
        if self.eal:
            self._eal_template.fix(preparing.sample_prompts(self))
        output = super().train(resume_from_checkpoint, *args, **kwargs)
        state, warmup = self.state, self._eal_plain_updates()
        update = state.global_step
        if self.args.load_best_model_at_end and state.best_global_step:
            update = state.best_global_step
        if self.eal and update <= warmup < state.max_steps:
            warnings.warn(
                f"these weights never trained with EAL: they are from update {update}, and the "
                f"warm-up has {warmup}. Give a lower eal_warmup.",
                stacklevel=2,
            )
        return output

    def _eal_resume(self, checkpoint: Path) -> None:
        """Go on with the checkpoint's settings, except those that the caller gave."""
        saved = stored.read(checkpoint)
        if saved is None:
            if self.eal and checkpoint.is_dir():
                warnings.warn(
                    f"{checkpoint} holds no EAL settings, so it goes on with {self.eal}. If it is "
                    "of eal-kernels 0.6.0 or before, it was trained with kl=0.",
                    stacklevel=3,
                )
            return
        if not self._eal_was_given:
            self.eal = saved.eal
        if self.eal_warmup is None:
            self.eal_warmup = saved.warmup
        if (self.eal, self.eal_warmup) != saved:
            warnings.warn(
                f"{checkpoint} was trained with eal={saved.eal} and eal_warmup={saved.warmup}. "
                "It goes on with the other settings that you gave.",
                stacklevel=3,
            )

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        super().save_model(output_dir, _internal_call)
        if _internal_call and output_dir and self.args.should_save:  # a checkpoint
            Path(output_dir).mkdir(parents=True, exist_ok=True)
            stored.write(Path(output_dir), stored.Stored(self.eal, self._eal_plain_updates()))

    def _get_dataloader(self, *args: Any, **kwargs: Any) -> Any:
        """Let each example's `source_mask` through, which the parent would drop as unused."""
        self._set_signature_columns_if_needed()
        columns = [*(self._signature_columns or ()), words.MASK]
        collator = functools.partial(collating.collate_with_masks, self.data_collator, self.args)
        with wrappers.shadowed(self, _signature_columns=columns, data_collator=collator):
            return super()._get_dataloader(*args, **kwargs)

    def prediction_step(
        self, model: nn.Module, inputs: dict[str, Any], *args: Any, **kwargs: Any
    ) -> Any:
        inputs = {name: value for name, value in inputs.items() if name != words.MASK}
        return super().prediction_step(model, inputs, *args, **kwargs)

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> Any:
        """Have the parent count the labels for any model, since the loss is ours."""
        with wrappers.shadowed(self, model_accepts_loss_kwargs=True):
            return super().get_batch_samples(*args, **kwargs)

    def training_step(self, *args: Any, **kwargs: Any) -> Any:
        self._eal_was_reached = False
        with wrappers.shadowed(self, model_accepts_loss_kwargs=True):
            loss = super().training_step(*args, **kwargs)
        if self.eal and not self._eal_was_reached:
            raise TypeError(
                f"{type(self).__name__}.compute_loss does not reach EAL's. Put EalTrainer before "
                "TRL's trainer among its bases, or call super().compute_loss."
            )
        return loss

    def compute_loss(
        self,
        model: nn.Module,
        inputs: dict[str, Any],
        return_outputs: bool = False,
        num_items_in_batch: Tensor | int | None = None,
    ) -> Any:
        if not model.training:
            pretrained = families.find_model(model)
            has_own_loss = self.label_smoother is not None or self.compute_loss_func is not None
            if has_own_loss and not families.is_causal(pretrained):
                # The parent is about to take away the labels, which the model would have shifted.
                shifted = families.decoder_inputs(pretrained, inputs["labels"])
                inputs = {"decoder_input_ids": shifted, **inputs}
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)

        count, function, self._eal_was_reached = num_items_in_batch, None, True
        if self.compute_loss_func is not None:
            function = functools.partial(_loss_by, self.compute_loss_func, inputs["labels"], count)
        smoothing = self.args.label_smoothing_factor
        scoring = Scoring(count, smoothing, self.fused_loss, function, return_outputs)
        if getattr(self, "aux_loss_enabled", False):  # TRL's, for a mixture of experts
            inputs = {**inputs, "output_router_logits": True}
        eal, update, warmup = self.eal, self.state.global_step, self._eal_plain_updates()
        if eal and self.is_in_train and not self._eal_tried and warmup < self.state.max_steps:
            self._eal_tried, local = True, wrappers.local(model)
            arguments = local, inputs, scoring, eal, self._eal_tokenizer(), self._eal_template
            trial.try_step(lambda: eal_step(*arguments).loss, local, self.args)
        if eal and update >= warmup:
            step = eal_step(model, inputs, scoring, eal, self._eal_tokenizer(), self._eal_template)
        else:
            step = plain_step(model, inputs, scoring, eal.backend if eal else "auto")

        # A count of all ranks needs this, since DDP will average their gradients too.
        shared = count is not None and self.args.average_tokens_across_devices
        ranks = self.accelerator.num_processes // self.get_tp_size() if shared else 1
        # With no count, the parent takes the mean of the accumulated batches.
        batches = getattr(self, "current_gradient_accumulation_steps", 1) if count is None else 1
        self._eal_note(step, ranks / batches)
        return (step.loss * ranks, step.outputs) if return_outputs else step.loss * ranks

    def _eal_note(self, step: Step, weight: float) -> None:
        if step.terms:
            since, sums = self._eal_unlogged or (self.state.global_step, {})
            terms = {name: sums.get(name, 0) + term * weight for name, term in step.terms.items()}
            self._eal_unlogged = since, terms

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if "loss" in logs and self._eal_unlogged:
            since, sums = self._eal_unlogged
            row = torch.stack(
                [total.to(self.args.device, torch.float32) for total in sums.values()]
            )
            means = self.accelerator.gather(row[None]).mean(0) / max(
                1, self.state.global_step - since
            )
            terms = dict(zip(sums, means.tolist(), strict=True))
            mixed, tokens = terms.pop("mixed"), terms.pop("tokens")
            logs |= terms | {"mixed_share": mixed / tokens if tokens else 0.0}
        if "loss" in logs or "train_loss" in logs:
            self._eal_unlogged = None
        super().log(logs, *args, **kwargs)

    def _eal_plain_updates(self) -> int:
        planned = self.state.max_steps
        if self.eal_warmup is None:
            return planned // method.WARMUP_PARTS
        if self.eal and 0 < planned <= self.eal_warmup:
            warnings.warn(
                f"eal_warmup is {self.eal_warmup} but the run has {planned} updates, "
                "so EAL never starts. For a baseline, give eal=False.",
                stacklevel=1,
            )
        return self.eal_warmup

    def _eal_tokenizer(self) -> PreTrainedTokenizerBase | None:
        owners = self.processing_class, self.data_collator
        known = self.processing_class, *(getattr(owner, "tokenizer", None) for owner in owners)
        return next((t for t in known if isinstance(t, PreTrainedTokenizerBase)), None)


class EalSeq2SeqTrainer(EalTrainer, Seq2SeqTrainer):
    """A drop-in `Seq2SeqTrainer`, with the arguments of `EalTrainer`. Generation is unchanged."""


def _loss_by(function: Any, labels: Tensor, count: Tensor | int | None, outputs: Any) -> Tensor:
    return function(outputs, labels, num_items_in_batch=count)
