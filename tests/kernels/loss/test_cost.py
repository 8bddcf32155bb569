"""Memory, products, waits for the device, and the bytes that the row kernels move."""

import math

import pytest
import torch

from bench.op.probes import peak_bytes
from eal_kernels import accuracy, backends, two_pass_loss
from eal_kernels.backends import chunks
from tests.kernels.cases import GPU, sample
from tests.kernels.cuda import harness as emulation
from tests.kernels.loss.cases import DTYPES, KINDS, Backend, make_case
from tests.kernels.watch import HeldMemory, Launches, Operations

TOKENS, ENTRIES, WIDTH = 4096, 256_206, 1024  # NLLB's


def at_nllbs_size(dtypes, device, frozen=False):
    """Return a step, and the bytes of its gradients."""
    dtype, weight_dtype, autocast = DTYPES[dtypes]
    states = [torch.randn(TOKENS, WIDTH, dtype=dtype, device=device) for _ in range(2)]
    weight = torch.zeros(ENTRIES, WIDTH, dtype=weight_dtype, device=device)
    leaves = [tensor.requires_grad_() for tensor in (states if frozen else (*states, weight))]
    labels = torch.zeros(TOKENS, dtype=torch.int64, device=device)

    def step(backend):
        with torch.autocast("cuda", autocast, enabled=autocast is not None):
            losses = two_pass_loss(*states, weight, labels, label_smoothing=0.1, backend=backend)
        return torch.autograd.grad(losses.total, leaves)

    return step, sum(leaf.nbytes for leaf in leaves)


@pytest.mark.parametrize(
    "dtypes",
    sample([(k,) for k in KINDS if "autocast" not in k], [("fp32",), ("bf16+fp32",), ("bf16",)]),
)
def test_the_lean_plan_needs_600_mb_at_nllbs_size_and_never_waits(dtypes, monkeypatch):
    """A meta tensor has a size and no values. The kernels allocate nothing, and torch's rows do."""
    step, gradients = at_nllbs_size(dtypes, "meta")
    rows = backends.load("torch").loss_rows

    def first_rows(*arguments):  # its temporaries are those of its first step
        rows(*(tensor[:64] for tensor in arguments[:4]), *arguments[4:])

    monkeypatch.setattr(backends.load("torch"), "loss_rows", first_rows)
    with HeldMemory() as held:
        step("torch")
    print(f"\n{dtypes}: {(held.peak - gradients) / 1e6:.0f} MB")
    # A half-precision weight's gradient is summed in fp32, which takes its size once more.
    wider_sum = (4 - DTYPES[dtypes][1].itemsize) * ENTRIES * WIDTH
    assert 0.02e9 < held.peak - gradients <= 0.6e9 + wider_sum


def count_on_a_gpu(step, memory, monkeypatch):
    """Run a step on meta tensors as a GPU would, and return its `Launches` and peak of memory."""
    launches = Launches()

    def row_kernel(logits, labels, terms, factors, *_):
        launches.add("rows", labels, terms, [logits] * (1 if factors is None else 3))

    monkeypatch.setattr(backends.load("torch"), "loss_rows", row_kernel)
    monkeypatch.setattr(chunks, "limits_of", lambda device: chunks.gpu_limits(memory))
    monkeypatch.setattr(chunks, "_has_cublas", lambda device: True)
    monkeypatch.setattr(chunks, "_capability", lambda device: (9, 0))
    with HeldMemory() as held, launches:
        step("torch")
    return launches, held.peak


@pytest.mark.parametrize(
    ("dtypes", "frozen"),
    [("bf16+fp32", False), ("fp16+fp32", False), ("bf16+fp32", True), ("bf16", False)],
)
def test_on_an_h100_nllbs_size_takes_60_launches_45_gb_of_traffic_and_2_gb(
    dtypes, frozen, monkeypatch
):
    """Half-precision states with an fp32 weight take the path of autocast, which meta lacks."""
    step, gradients = at_nllbs_size(dtypes, "meta", frozen)
    launches, peak = count_on_a_gpu(step, 80 * 2**30, monkeypatch)
    print(f"\n{dtypes}, {frozen=}: {len(launches.names)} launches, ", end="")
    print(f"{launches.moved / 1e9:.1f} GB moved, {(peak - gradients) / 1e9:.2f} GB held")
    assert len(launches.names) <= 60
    assert launches.moved <= 45e9
    assert peak - gradients <= 2e9
    assert launches.flops == (2 if frozen else 3) * math.prod((2, 2 * TOKENS, ENTRIES, WIDTH))
    assert launches.names.count("_to_copy") <= 2  # the weight, or its gradient; the states'
    assert "zero_" not in launches.names


def test_a_gpu_of_8_gb_gets_smaller_chunks(monkeypatch):
    step, gradients = at_nllbs_size("fp16+fp32", "meta")
    _, peak = count_on_a_gpu(step, 8 * 2**30, monkeypatch)
    assert peak - gradients <= 0.9e9


@pytest.mark.parametrize(("passes", "most"), [(1, 14), (2, 20)])
def test_a_usual_batch_is_one_chunk_and_few_launches(passes, most, monkeypatch):
    case = make_case("bf16+fp32", passes, device="meta", tokens=(4096,), entries=32_000)
    leaves = [tensor.requires_grad_() for tensor in (*case.states, case.weight)]

    def step(backend):
        loss = case.op(*leaves, case.labels, backend=backend)
        torch.autograd.grad(loss if passes == 1 else loss.total, leaves)

    launches, _ = count_on_a_gpu(step, 80 * 2**30, monkeypatch)
    print(f"\n{passes}: {launches.names}")
    assert launches.names.count("product") == 3
    assert len(launches.names) <= most


@pytest.mark.skipif(not GPU, reason="needs a GPU")
@pytest.mark.parametrize("dtypes", ["autocast-fp16", "fp16"])
def test_nllbs_size_needs_at_most_2_gb_on_the_gpu(backend, dtypes):
    backend.run(backend.case(dtypes))  # cuBLAS takes its workspace
    if torch.cuda.mem_get_info()[0] < 5e9:
        pytest.skip("the GPU has too little free memory")
    step, gradients = at_nllbs_size(dtypes, backend.device)
    peak = peak_bytes(lambda: step(backend.name), backend.device)
    torch.cuda.empty_cache()
    assert peak - gradients <= 2e9


@pytest.mark.parametrize(
    ("frozen", "products"),
    [("", 3), ("weight", 2), ("first second", 2), ("first second weight bias", 1)],
)
def test_a_gradient_that_nobody_asked_for_costs_no_product(frozen, products):
    case = make_case(frozen=[f"grad_{name}" for name in frozen.split()])
    with Operations() as seen:
        accuracy.loss_results(case.op, case.tensors, **case.options)
    assert sum("mm" in name for name in seen.names) == products


def test_no_grad_makes_no_gradient():
    case = make_case()
    leaves = [tensor.requires_grad_() for tensor in case.tensors[:3]]
    with torch.no_grad(), Operations() as seen:
        two_pass_loss(*leaves, case.labels)
    assert sum("mm" in name for name in seen.names) == 1


@pytest.mark.parametrize(
    ("options", "products"),
    [
        ({"softcap": 3.0, "token_weights": torch.ones(2, 3)}, 3),
        ({"passes": 1, "softcap": 3.0, "token_weights": torch.ones(2, 3)}, 3),
        ({"passes": 1, "reduction": "none"}, 4),
        ({"grad": {"first": 1.0, "divergence": 5.0}}, 6),
    ],
)
def test_only_a_gradient_that_cannot_be_foreseen_makes_the_logits_again(options, products):
    case = make_case(**options)
    with Operations() as seen:
        accuracy.loss_results(case.op, case.tensors, **case.options)
    assert sum("mm" in name for name in seen.names) == products


def test_compiled_code_that_detaches_the_terms_for_its_log_makes_the_logits_once(monkeypatch):
    case, sweeps, run = make_case(), [], chunks.Chunks.run
    monkeypatch.setattr(chunks.Chunks, "run", lambda *a: sweeps.append(a) or run(*a))

    @torch.compile(backend="aot_eager", fullgraph=True)
    def step(weight):
        losses = two_pass_loss(*case.states, weight, case.labels)
        return losses.total, losses.divergence.detach()

    step(case.weight.requires_grad_())[0].backward()
    assert len(sweeps) == 1


@pytest.mark.parametrize("size", range(0, 70, 3))
def test_cuts_cover_the_range_within_their_limit(size):
    for most in range(1, 40):
        parts = [range(size)[part] for part in chunks._cut(size, most)]
        assert [index for part in parts for index in part] == list(range(size))
        assert all(0 < len(part) <= min(most, len(parts[0])) for part in parts)


def moved_in_the_interpreter(run):
    with pytest.importorskip("tests.kernels.triton.harness").on_cpu() as launches:
        run()
    return sum(launch.loaded + launch.stored for launch in launches)


def moved_in_the_emulation(run):
    with emulation.on_cpu("traffic") as state:
        state.loaded = state.stored = state.races = 0
        run()
        assert state.races == 0
        return state.loaded + state.stored


@pytest.mark.skipif(GPU, reason="counts in the interpreter and the emulation")
@pytest.mark.parametrize(
    ("dtypes", "passes", "entries", "gradients"),
    [
        ("bf16", 2, 32_000, True),
        ("fp16", 1, 4099, True),
        ("fp32", 2, 4096, True),
        ("bf16", 2, 4096, False),
    ],
)
@pytest.mark.parametrize(
    ("name", "moved"), [("triton", moved_in_the_interpreter), ("cuda", moved_in_the_emulation)]
)
def test_the_row_kernels_traffic_is_two_reads_and_a_write(
    name, moved, dtypes, passes, entries, gradients
):
    """With no gradient it is one read. `pytest -s` prints the figures."""
    case = make_case(dtypes, passes, tokens=(3,), entries=entries)
    frozen = () if gradients else accuracy.LOSS_GRADIENTS[passes]
    case = case.but(labels=case.labels.abs(), frozen=frozen)
    least = (3 if gradients else 1) * 3 * passes * entries * case.weight.itemsize
    ratio = moved(lambda: Backend(name, torch.device("cpu")).run(case)) / least
    print(f"\n{name}, {dtypes}, {passes} x {entries}: {ratio:.4f}")
    assert 1.0 <= ratio <= 1.1
