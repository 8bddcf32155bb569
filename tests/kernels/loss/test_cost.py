"""Memory, products, waits for the device, and the bytes that the row kernels move."""

import pytest
import torch

from bench.op.probes import peak_bytes
from eal_kernels import accuracy, backends, loss_ops, two_pass_loss
from eal_kernels.backends import chunks
from tests.kernels.cases import GPU, sample
from tests.kernels.cuda import harness as emulation
from tests.kernels.loss.cases import DTYPES, KINDS, Backend, make_case
from tests.kernels.watch import HeldMemory, Operations


@pytest.fixture
def watchable(monkeypatch):
    """Call the registered ops' own functions, since a watch sees nothing inside an op."""
    monkeypatch.setattr(loss_ops, "forward_op", loss_ops._forward)
    monkeypatch.setattr(loss_ops, "late_op", loss_ops._late)


def at_nllbs_size(dtypes, device):
    """Return a step, and the bytes of its gradients."""
    dtype, weight_dtype, autocast = DTYPES[dtypes]
    states = [torch.randn(4096, 1024, dtype=dtype, device=device) for _ in range(2)]
    weight = torch.zeros(256_206, 1024, dtype=weight_dtype, device=device)
    leaves = [tensor.requires_grad_() for tensor in (*states, weight)]
    labels = torch.zeros(4096, dtype=torch.int64, device=device)

    def step(backend):
        with torch.autocast("cuda", autocast, enabled=autocast is not None):
            total = two_pass_loss(*leaves, labels, label_smoothing=0.1, backend=backend).total
        return torch.autograd.grad(total, leaves)

    return step, sum(leaf.nbytes for leaf in leaves)


@pytest.mark.parametrize(
    "dtypes",
    sample([(k,) for k in KINDS if "autocast" not in k], [("fp32",), ("bf16+fp32",), ("bf16",)]),
)
def test_nllbs_size_needs_at_most_600_mb_and_never_a_value_from_the_device(dtypes, watchable):
    """A meta tensor has a size and no values. The kernels allocate nothing, and torch's rows do."""
    step, gradients = at_nllbs_size(dtypes, "meta")
    with HeldMemory() as held, pytest.MonkeyPatch.context() as patch:
        rows = backends.load("torch").loss_rows
        # Its temporaries are those of its first step.
        patch.setattr(
            backends.load("torch"), "loss_rows", lambda *a: rows(*(t[:64] for t in a[:3]), *a[3:])
        )
        step("torch")
    print(f"\n{dtypes}: {(held.peak - gradients) / 1e6:.0f} MB")
    assert 0.02e9 < held.peak - gradients <= 0.6e9


@pytest.mark.skipif(not GPU, reason="needs a GPU")
@pytest.mark.parametrize("dtypes", ["autocast-fp16", "fp16"])
def test_nllbs_size_needs_at_most_600_mb_on_the_card(backend, dtypes):
    backend.run(backend.case(dtypes))  # cuBLAS takes its workspace
    if torch.cuda.mem_get_info()[0] < 4e9:
        pytest.skip("the card has too little free memory")
    step, gradients = at_nllbs_size(dtypes, backend.device)
    peak = peak_bytes(lambda: step(backend.name), backend.device)
    torch.cuda.empty_cache()
    assert peak - gradients <= 0.6e9


@pytest.mark.parametrize(
    ("frozen", "products"),
    [("", 3), ("weight", 2), ("first second", 2), ("first second weight bias", 1)],
)
def test_a_gradient_that_nobody_asked_for_costs_no_product(frozen, products, watchable):
    case = make_case(frozen=[f"grad_{name}" for name in frozen.split()])
    with Operations() as seen:
        accuracy.loss_results(case.op, case.tensors, **case.options)
    assert sum("mm" in name for name in seen.names) == products


def test_no_grad_makes_no_gradient(watchable):
    case = make_case()
    leaves = [tensor.requires_grad_() for tensor in case.tensors[:3]]
    with torch.no_grad(), Operations() as seen:
        two_pass_loss(*leaves, case.labels)
    assert sum("mm" in name for name in seen.names) == 1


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
