"""`Seq2SeqTrainer` with the EAL loss."""

import warnings
from typing import Any

from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase, Seq2SeqTrainer
from transformers.utils import is_accelerate_available

from eal_kernels import method
from eal_kernels.hf import families, passes
from eal_kernels.hf.config import EalConfig, check_whole
from eal_kernels.hf.loss import cross_entropy

_OWN_CHECKPOINTING_OPTIONS = {"every_n_layers", "offload"}  # which the Trainer keeps from torch


class EalSeq2SeqTrainer(Seq2SeqTrainer):
    """A drop-in `Seq2SeqTrainer` that adds the second pass after a warm-up of plain updates.

    Evaluation and generation are its parent's. From the first EAL update on, the logged
    `loss` is the sum of both passes, and `eal_loss` is the second's.

    Args:
        eal: How to mix. The default is the paper's.
        eal_warmup: The number of plain updates. The default is a quarter of the planned ones.
    """

    def __init__(
        self, *args: Any, eal: EalConfig | None = None, eal_warmup: int | None = None, **kwargs: Any
    ) -> None:
        if not is_accelerate_available():
            raise ModuleNotFoundError(
                "EalSeq2SeqTrainer needs accelerate. Install eal-kernels[hf], or: "
                "pip install --upgrade accelerate",
                name="accelerate",
            )
        if eal is not None and not isinstance(eal, EalConfig):
            raise TypeError(f"eal must be an EalConfig, not {type(eal).__name__}")
        if eal_warmup is not None:
            check_whole("eal_warmup", eal_warmup, 0)
        super().__init__(*args, **kwargs)
        self.eal, self.eal_warmup = eal or EalConfig(), eal_warmup
        # The first update of which the second pass's loss is not logged yet, and the sum since.
        self._unlogged: tuple[int, Tensor] | None = None
        self._check_setup()

    def _check_setup(self) -> None:
        """Refuse now what would otherwise fail only when the warm-up is over."""
        model: Any = self.model
        families.cross_attention(families.find_translator(model), self.eal.layer)
        if self.args.n_gpu > 1:
            raise ValueError(
                f"with {self.args.n_gpu} GPUs in one process the Trainer uses nn.DataParallel, "
                "under which EAL cannot run. Start with torchrun, or set CUDA_VISIBLE_DEVICES."
            )
        if self._reentrant() and (not self.eal.detach or self.args.world_size > 1):
            raise ValueError(
                "reentrant checkpointing detaches EAL's queries and keys, and under DDP it cannot "
                "run a layer twice. Set use_reentrant to False in the checkpointing options."
            )

    def _reentrant(self) -> bool:
        """Whether the arguments, or else the model itself, ask for reentrant checkpointing."""
        for name in ("activation_checkpointing", "gradient_checkpointing"):  # new and old
            if getattr(self.args, name, False):
                options = getattr(self.args, f"{name}_kwargs", None) or {}
                # With any option for torch, its default applies and not that of transformers.
                return options.get("use_reentrant", bool({*options} - _OWN_CHECKPOINTING_OPTIONS))
        model: Any = self.model
        return any(
            getattr(module._gradient_checkpointing_func, "keywords", {}).get("use_reentrant", True)
            for module in model.modules()
            if getattr(module, "gradient_checkpointing", False)
        )

    def train(self, *args: Any, **kwargs: Any) -> Any:
        output = super().train(*args, **kwargs)
        state, warmup = self.state, self._warmup()
        loaded = self.args.load_best_model_at_end and state.best_global_step
        if (update := loaded or state.global_step) <= warmup < state.max_steps:
            warnings.warn(
                f"these weights never trained with EAL: they are from update {update}, and the "
                f"warm-up has {warmup}. Give a lower eal_warmup.",
                stacklevel=2,
            )
        return output

    def save_model(self, *args: Any, **kwargs: Any) -> None:
        # A loaded Marian trains its position tables, yet leaves them out of its file as constants.
        model: Any = self.model
        translator = families.find_translator(model)
        trained = {name for name, weight in translator.named_parameters() if weight.requires_grad}
        translator._keys_to_ignore_on_save = {*(translator._keys_to_ignore_on_save or ())} - trained
        super().save_model(*args, **kwargs)

    def compute_loss(
        self,
        model: nn.Module,
        inputs: dict[str, Any],
        return_outputs: bool = False,
        num_items_in_batch: Tensor | int | None = None,
    ) -> Any:
        translator = families.find_translator(model)
        if not model.training:
            if self.label_smoother is not None or self.compute_loss_func is not None:
                # The parent is about to take away the labels, which the model would have shifted.
                shifted = families.decoder_inputs(translator, inputs["labels"])
                inputs = {"decoder_input_ids": shifted, **inputs}
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)

        kept = []

        def loss_of(outputs: Any) -> Tensor:
            if return_outputs:
                kept.append(outputs)
            return self._pass_loss(outputs, inputs["labels"], num_items_in_batch)

        update = self.state.global_step
        if update < self._warmup():
            loss = loss_of(model(**passes.model_inputs(translator, inputs)))
        else:
            first, second = passes.both_passes(model, inputs, loss_of, self._tokenizer(), self.eal)
            since, total = self._unlogged or (update, 0)
            self._unlogged = since, total + second.detach()
            loss = first + second
            del kept[-1:]  # The caller gets the outputs for the plain source.
        return (loss, kept[-1]) if return_outputs else loss

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if "loss" in logs and self._unlogged:
            since, total = self._unlogged
            mean = total / max(1, self.state.global_step - since)
            logs["eal_loss"] = self.accelerator.gather(mean).mean().item()
        if "loss" in logs or "train_loss" in logs:
            self._unlogged = None
        super().log(logs, *args, **kwargs)

    def _warmup(self) -> int:
        planned = self.state.max_steps
        if self.eal_warmup is None:
            return planned // method.WARMUP_PARTS
        if 0 < planned <= self.eal_warmup:
            warnings.warn(
                f"eal_warmup is {self.eal_warmup} but the run has {planned} updates, "
                "so EAL never starts.",
                stacklevel=1,
            )
        return self.eal_warmup

    def _tokenizer(self) -> PreTrainedTokenizerBase | None:
        known = self.processing_class, getattr(self.data_collator, "tokenizer", None)
        return next((t for t in known if isinstance(t, PreTrainedTokenizerBase)), None)

    def _pass_loss(self, outputs: Any, labels: Tensor, count: Tensor | int | None) -> Tensor:
        if self.compute_loss_func is not None:
            loss = self.compute_loss_func(outputs, labels, num_items_in_batch=count)
        else:
            loss = cross_entropy(outputs, labels, self.args.label_smoothing_factor, count)
        if count is not None and self.args.average_tokens_across_devices:
            # The count is of all ranks, and DDP will average their gradients too.
            return loss * self.accelerator.num_processes
        return loss
