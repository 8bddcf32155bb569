import pytest
import torch
from torch.nn import functional

from eal_kernels import backends, reference
from eal_nmt import objective as objective_module
from eal_nmt.batch import EOS, PAD, Batch
from eal_nmt.training.ranks import Ranks
from tests.kernels.cases import running
from tests.nmt.support import (
    flat_gradient,
    label_count,
    random_batch,
    rows,
    small_objective,
    small_updater,
    train_arguments,
)

LENGTHS = [(5, 3), (2, 7), (9, 8)]


@pytest.mark.parametrize("norm", ["pre", "post"])
def test_padding_changes_no_loss(norm):
    objective = small_objective(model__norm=norm, eal__ratio=1.0)
    batch = random_batch(LENGTHS)
    alone = [
        objective(Batch(batch.source[i, None, : m + 1], batch.target[i, None, : n + 2]), True)
        for i, (m, n) in enumerate(LENGTHS)
    ]
    summed = {name: sum(losses.terms[name] for losses in alone) for name in alone[0].terms}
    torch.testing.assert_close(objective(batch, True).terms, summed)


def test_the_decoder_cannot_see_ahead():
    model, batch = small_objective().model, random_batch([(4, 6)])
    target = model.embed(batch.target).detach().requires_grad_()
    states = model(model.embed(batch.source), target, batch.source != PAD).states
    [gradient] = torch.autograd.grad(states[0, 3, 0], target)
    assert gradient[0].any(dim=1).tolist() == [True] * 4 + [False] * 4


@pytest.mark.parametrize(("layer", "pooling"), [(1, "mean"), (2, "max"), ("average", "min")])
def test_the_loss_and_its_gradient_are_the_papers(layer, pooling):
    objective = small_objective(
        eal__layer=layer, eal__pooling=pooling, eal__gamma=0.4, eal__ratio=0.5, eal__kl=0
    )
    model, batch = objective.model, random_batch(LENGTHS)

    def translate(source):
        decoded = model(source, model.embed(batch.target[:, :-1]), batch.source != PAD)
        logits = decoded.states @ model.embedding.weight.T
        return decoded.cross_attention, functional.cross_entropy(
            logits.mT, batch.labels, ignore_index=PAD, reduction="sum", label_smoothing=0.1
        )

    source = model.embed(batch.source)
    attention, first = translate(source)
    weights = torch.stack([
        reference.alignment_weights(q, k, target_mask=batch.labels != PAD, pooling=pooling)
        for q, k in (attention if layer == "average" else [attention[layer - 1]])
    ]).mean(dim=0)  # fmt: skip
    torch.manual_seed(5)
    sampled = (torch.rand(batch.source.shape) < 0.5) & (batch.source != PAD) & (batch.source != EOS)
    mixed = 0.6 * source + 0.4 * weights @ model.embed(batch.labels)
    _, second = translate(torch.where(sampled[:, :, None], mixed, source))
    (first + second).backward()
    expected = flat_gradient(model)

    model.zero_grad()
    torch.manual_seed(5)
    losses = objective(batch, True)
    losses.total.backward()
    torch.testing.assert_close(losses.terms, {"loss": first, "eal_loss": second})
    torch.testing.assert_close(flat_gradient(model), expected, rtol=1e-4, atol=1e-4)


def test_tags_end_marks_and_padding_are_never_mixed(monkeypatch):
    objective, batch = small_objective(eal__ratio=1.0), random_batch([(3, 3), (2, 3)])
    batch.source[:, 0] = EOS + 1
    changed, mix = [], objective_module.align_mixup

    def watched(query, key, source, *rest, **options):
        mixed = mix(query, key, source, *rest, **options)
        changed.extend((mixed != source).any(dim=2).tolist())
        return mixed

    monkeypatch.setattr(objective_module, "align_mixup", watched)
    objective(batch, True)
    assert changed == [[False, True, True, False], [False, True, False, False]]


@pytest.mark.parametrize("name", ["triton", "cuda"])
def test_the_kernels_give_the_torch_backends_losses_over_several_updates(name):
    def curve(backend, device):
        values = {"eal__backend": backend, "eal__gamma": 0.5, "model__dropout": 0.1}
        updater = small_updater(Ranks(device), **values)
        for number in range(1, 5):
            batch = random_batch(LENGTHS, seed=number)
            updater.update(number, [batch], label_count(batch), number > 1)
            yield from updater.mean_losses().values()
            updater.forget_losses()

    with running(name) as device:
        if device.type == "cuda" and (
            reason := backends.why_unavailable(name, device, torch.float32)
        ):
            pytest.skip(reason)
        actual, expected = list(curve(name, device)), list(curve("torch", device))
    assert len(actual) == 1 + 3 * 3
    assert actual == pytest.approx(expected, abs=1e-5, rel=0)


@pytest.mark.parametrize("layer", [1, "average"])
def test_off_the_cpu_no_value_is_read_by_the_host(layer):
    # Meta tensors have no values, so whatever would break a CUDA graph's capture raises here.
    objective = small_objective(model__dropout=0.1, eal__layer=layer).to("meta")
    objective(random_batch(LENGTHS).to(torch.device("meta")), True).total.backward()
    assert all(parameter.grad.is_meta for parameter in objective.parameters())


def test_both_passes_compile_to_one_graph_for_all_shapes():
    objective = small_objective(eal__ratio=1.0, model__decoder_layers=1)
    graphs = []
    compiled = torch.compile(
        objective, fullgraph=True, dynamic=True, backend=lambda g, _: graphs.append(g) or g.forward
    )
    for lengths in ([(5, 3), (2, 6), (11, 5)], [(20, 4), (6, 17)] * 2):
        batch = random_batch(lengths)
        torch.testing.assert_close(compiled(batch, True), objective(batch, True))
    assert len(graphs) == 1


def test_the_kl_term_is_weighted_and_leaves_the_two_losses_as_they_were():
    def terms(**values):
        objective = small_objective(eal__ratio=1.0, **values)
        losses = objective(random_batch([(5, 3), (2, 7)]), True)
        torch.testing.assert_close(losses.total.detach(), sum(losses.terms.values()))
        return [term.item() for term in losses.terms.values()]

    without, once, thrice = terms(eal__kl=0), terms(eal__kl=1.0), terms(eal__kl=3.0)
    assert once[:2] == pytest.approx(without)
    assert 0 < once[2] == pytest.approx(thrice[2] / 3)
    assert terms(eal__kl=1.0, eal__gamma=0.0)[2] == 0


@pytest.mark.parametrize(("kl", "terms"), [(0, ["eal_loss"]), (1, ["eal_loss", "kl_loss"])])
def test_the_log_has_eals_terms_once_it_has_started(eal, data, tmp_path, kl, terms):
    eal(*train_arguments(data, tmp_path, "--max-updates", 27, "--eal-warmup", 25, eal__kl=kl))
    actual = [[key for key in ("eal_loss", "kl_loss") if key in row] for row in rows(tmp_path)]
    assert actual == [[], terms]


def test_a_share_of_the_rows_gets_both_passes_and_the_rest_get_one():
    batch = random_batch([*LENGTHS, (4, 4), (6, 2)])
    part, whole = small_objective(eal__ratio=1.0, eal__share=0.3), small_objective(eal__ratio=1.0)
    first_rows, other_rows = (
        Batch(batch.source[rows], batch.target[rows]) for rows in (slice(2), slice(2, None))
    )
    losses, paired, plain = part(batch, True), whole(first_rows, True), whole(other_rows, False)
    losses.total.backward()
    (paired.total + plain.total).backward()
    torch.testing.assert_close(flat_gradient(part), flat_gradient(whole), rtol=1e-4, atol=1e-4)
    expected = paired.terms | {"loss": paired.terms["loss"] + plain.terms["loss"]}
    torch.testing.assert_close(losses.terms, expected)
    tokens = dict.fromkeys(paired.terms, label_count(first_rows)) | {"loss": label_count(batch)}
    assert losses.tokens == tokens


def test_the_random_word_is_any_real_label_of_the_same_sentence(monkeypatch):
    objective, batch = small_objective(eal__word="random"), random_batch([(3, 2), (3, 9)])
    embedded, drawn = objective.model.embed(batch.labels), [set(), set()]

    def watched(_query, _key, source, target, **_):
        for row, places in enumerate(drawn):
            places.add(int(torch.cdist(target[row, :1], embedded[row]).argmin()))
        return source

    monkeypatch.setattr(objective_module, "align_mixup", watched)
    for _ in range(60):
        objective(batch, True)
    first_places = [
        {row.index(label) for label in row if label != PAD} for row in batch.labels.tolist()
    ]
    assert drawn == first_places
