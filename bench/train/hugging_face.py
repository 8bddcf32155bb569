"""Hugging Face's `MarianMTModel`, set up to do our job as fast as it can."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bench.train.worker import Unavailable, count_parameters, finite
from bench.train.workloads import BEAM, FIRST_TEXT_ID, Decoding, Training, real_labels, trimmed
from eal_nmt.batch import BOS, EOS, PAD
from eal_nmt.settings import Settings
from eal_nmt.system.devices import DTYPES
from eal_nmt.training.updater import learning_rate
from eal_nmt.translation.options import Options

try:
    import transformers
except ImportError as error:
    raise Unavailable('transformers is missing: pip install ".[bench]"') from error


def config_values(settings: Settings, attention: str) -> dict[str, Any]:
    model = settings.model
    return {
        "vocab_size": settings.data.subwords,
        "d_model": model.width,
        "encoder_layers": model.encoder_layers,
        "decoder_layers": model.decoder_layers,
        "encoder_attention_heads": model.heads,
        "decoder_attention_heads": model.heads,
        "encoder_ffn_dim": model.ffn_width,
        "decoder_ffn_dim": model.ffn_width,
        "dropout": model.dropout,
        "attention_dropout": 0.0,
        "activation_dropout": 0.0,
        "activation_function": "relu",
        "scale_embedding": True,
        "pad_token_id": PAD,
        "decoder_start_token_id": BOS,
        "bos_token_id": BOS,
        "eos_token_id": EOS,
        "forced_eos_token_id": None,
        "attn_implementation": attention,
    }


def build_model(settings: Settings, attention: str) -> Any:
    config = transformers.MarianConfig(**config_values(settings, attention))
    return transformers.MarianMTModel(config)


def summed_loss(
    model: Any, source: Tensor, inputs: Tensor, labels: Tensor, smoothing: float
) -> Tensor:
    # The inner model spares it the sum with `final_logits_bias`, which is all zeros.
    states = model.model(
        input_ids=source,
        attention_mask=source != PAD,
        decoder_input_ids=inputs,
        use_cache=False,
    ).last_hidden_state
    return functional.cross_entropy(
        model.lm_head(states.flatten(0, 1)),
        labels.flatten(),
        ignore_index=PAD,
        reduction="sum",
        label_smoothing=smoothing,
    )


def _facts(model: torch.nn.Module) -> dict[str, Any]:
    return {"parameters": count_parameters(model), "version": transformers.__version__}


class Trainer:
    """A bare loop: `transformers.Trainer` would only add to its time."""

    def __init__(self, work: Training, device: torch.device, *, attention: str) -> None:
        self.model = build_model(work.settings, attention).to(device).train()
        self._train, self._device, self._number = work.settings.train, device, 0
        self._dtype = DTYPES[self._train.precision]
        self._batches = [(trimmed(batch), real_labels(batch)) for batch in work.batches]
        trained = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self._optimizer = torch.optim.Adam(trained, betas=(0.9, 0.98), eps=1e-8, fused=True)
        self._scaler = torch.amp.GradScaler(
            device.type, init_scale=2.0**15, enabled=self._dtype == torch.float16
        )
        self._tokens, self._total = work.tokens, torch.zeros((), device=device)

    def run(self) -> None:
        self._total.zero_()
        for batch, tokens in self._batches:
            self._number += 1
            self._optimizer.zero_grad()
            source, target, _ = batch.to(self._device)
            with torch.autocast(self._device.type, self._dtype, self._dtype != torch.float32):
                sides = source, target[:, :-1].contiguous(), target[:, 1:].contiguous()
                loss = summed_loss(self.model, *sides, self._train.label_smoothing)
            self._total += loss.detach()
            self._scaler.scale(loss / tokens).backward()
            self._optimizer.param_groups[0]["lr"] = learning_rate(self._train, self._number)
            self._scaler.step(self._optimizer)
            self._scaler.update()

    def facts(self) -> dict[str, Any]:
        return _facts(self.model) | {"loss": finite(float(self._total) / self._tokens)}


class _ForcedLengths(transformers.LogitsProcessor):
    """Bans the special ids, and ends each sentence's beams at its length. It copies no scores."""

    def __init__(self, lengths: Tensor, device: torch.device) -> None:
        rows = lengths.repeat_interleave(BEAM)
        self._ending = {n: (rows == n).nonzero()[:, 0].to(device) for n in set(lengths.tolist())}

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        rows = self._ending.get(input_ids.shape[1] - 1)
        if rows is None:
            scores[:, :FIRST_TEXT_ID] = -torch.inf
            return scores
        ends = scores[rows, EOS]
        scores[:, :FIRST_TEXT_ID] = -torch.inf
        scores.index_fill_(0, rows, -torch.inf)
        scores[rows, EOS] = ends
        return scores


class Decoder:
    def __init__(
        self, work: Decoding, device: torch.device, *, attention: str, pieces: int = 1
    ) -> None:
        self.model = build_model(work.settings, attention).to(device).eval()
        self.translations: list[list[int]] = []
        self._work, self._device = work, device
        # It carries finished sentences on, so it may gain from smaller batches than ours.
        self._batches = [
            (source[:, (source != PAD).any(dim=0)], lengths, _ForcedLengths(lengths, device))
            for sources, all_lengths in work.batches
            for source, lengths in zip(
                sources.chunk(pieces), all_lengths.chunk(pieces), strict=True
            )
        ]

    @torch.inference_mode()
    def run(self) -> None:
        self.translations = []
        for source, lengths, forcing in self._batches:
            source = source.to(self._device)
            rows = self.model.generate(
                input_ids=source,
                attention_mask=source != PAD,
                num_beams=BEAM,
                length_penalty=Options.length_penalty,
                early_stopping=True,
                max_length=int(lengths.max()) + 2,
                logits_processor=transformers.LogitsProcessorList([forcing]),
                use_cache=True,
            )
            self.translations += [row[1 : row.index(EOS)] for row in rows.tolist()]

    def facts(self) -> dict[str, Any]:
        self._work.require_lengths(self.translations)
        return _facts(self.model)
