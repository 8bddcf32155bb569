import pytest


@pytest.fixture
def mixes(monkeypatch):
    """Each call that the adapter makes of the op: its tensors and its options."""
    from eal_kernels.hf import passes

    calls, op = [], passes.align_mixup

    def spy(*tensors, **options):
        calls.append((tensors, options))
        return op(*tensors, **options)

    monkeypatch.setattr(passes, "align_mixup", spy)
    return calls
