"""The training loss: translate once, and with EAL a second time."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from eal_kernels import align_mixup, linear_cross_entropy, two_pass_loss
from eal_kernels.layers import mix_over_layers
from eal_nmt.batch import PAD, Batch
from eal_nmt.settings import Settings
from eal_nmt.transformer import Decoded, Transformer

TERMS = ("loss", "eal_loss", "kl_loss", "link_loss")
_PAIRED = ("eal_loss", "kl_loss")


class Losses(NamedTuple):
    """Sums over a batch's tokens."""

    total: Tensor
    terms: dict[str, Tensor]  # those of `TERMS` that are in use, weighted, for the log
    tokens: dict[str, Tensor]  # how many labels each term covers


def link_loss(query: Tensor, key: Tensor, source_mask: Tensor, links: Tensor) -> Tensor:
    """Sum the cross-entropy of one head's attention against each label's evenly shared links.

    The shapes are query [B, N, Dh], key [B, M, Dh], source_mask [B, M] and links [B, N, M].
    """
    logits = (query @ key.mT).float() * key.shape[2] ** -0.5
    log_weights = logits.masked_fill(~source_mask[:, None], -torch.inf).log_softmax(2)
    return -(torch.where(links, log_weights, 0.0).sum(2) / links.sum(2).clamp(min=1)).sum()


class Objective(nn.Module):
    """All passes as one module, which is what `torch.compile` wraps."""

    def __init__(self, model: Transformer, settings: Settings, first_text_id: int) -> None:
        super().__init__()
        self.model, self.eal, self.joint = model, settings.eal, settings.joint
        self.label_smoothing, self.first_text_id = settings.train.label_smoothing, first_text_id
        # A whole number, with which the compiler can follow any batch size.
        self._paired_percent = round(100 * self.eal.share)

    def forward(self, batch: Batch, with_eal: bool) -> Losses:
        """Translate from the source, then from the source mixed with its aligned target."""
        source, target = self.model.embed(batch.source), self.model.embed(batch.target)
        inputs, source_mask = target[:, :-1], batch.source != PAD
        first = self.model(source, inputs, source_mask)
        # The first rows get the second pass. If that is not all, the loop has shuffled them.
        paired = (len(source) * self._paired_percent + 99) // 100 if with_eal else 0
        total, terms, real = source.new_zeros(()), {}, batch.labels != PAD
        if paired:
            rows = slice(paired)
            # A position's query belongs to the token that it predicts, not the one that it reads.
            mixed = self._mix(first, source[rows], target[rows, 1:], batch, rows)
            second = self.model(mixed, inputs[rows], source_mask[rows])
            losses = two_pass_loss(
                first.states[rows], second.states, kl=self.eal.kl, **self._head(batch.labels[rows])
            )
            total, terms = losses.total, {"loss": losses.first, "eal_loss": losses.second}
            if self.eal.kl:
                terms["kl_loss"] = self.eal.kl * losses.divergence
        if paired < len(source):
            plain = linear_cross_entropy(first.states[paired:], **self._head(batch.labels[paired:]))
            total, terms["loss"] = total + plain, plain + terms.get("loss", 0.0)
        if batch.links is not None:
            query, key = self._guided_layer(first, inputs, batch)
            guided = link_loss(query[:, :, 0], key[:, :, 0], source_mask, batch.links)
            terms["link_loss"] = self.joint.weight * guided
            total = total + terms["link_loss"]
        tokens = {name: (real[:paired] if name in _PAIRED else real).sum() for name in terms}
        return Losses(total, {name: term.detach() for name, term in terms.items()}, tokens)

    def _head(self, labels: Tensor) -> dict[str, Any]:
        """Return what the fused losses take besides the states."""
        return {
            "weight": self.model.embedding.weight,
            "labels": labels,
            "label_smoothing": self.label_smoothing if self.training else 0.0,
            "ignore_index": PAD,
            "backend": self.eal.backend,
        }

    def _mix(
        self, first: Decoded, source: Tensor, labels: Tensor, batch: Batch, rows: slice
    ) -> Tensor:
        eal, real = self.eal, batch.labels[rows] != PAD
        # Padding, EOS and language tags are never mixed.
        words = batch.source[rows] >= self.first_text_id
        if eal.word == "random":
            places = torch.rand(real.shape, device=real.device) * real.sum(1, keepdim=True)
            labels = labels.take_along_dim(places.long()[:, :, None], dim=1)
        options: dict[str, Any] = {"source_mask": words, "target_mask": real, "ratio": eal.ratio}
        options |= {"gamma": eal.gamma, "pooling": eal.pooling, "backend": eal.backend}
        if isinstance(eal.layer, int):
            query, key = first.cross_attention[eal.layer - 1]
            return align_mixup(query[rows], key[rows], source, labels, **options)
        layers = [(query[rows], key[rows]) for query, key in first.cross_attention]
        return mix_over_layers(layers, source, labels, **options).embeddings

    def _guided_layer(self, first: Decoded, target: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        if not self.joint.full_context:
            return first.cross_attention[self.joint.layer - 1]
        masks = batch.source != PAD, batch.labels != PAD
        return self.model.attend_in_full(first.memory, target, *masks, self.joint.layer)
