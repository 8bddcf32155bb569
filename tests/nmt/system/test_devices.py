from unittest.mock import Mock

import pytest
import torch

from eal_nmt.experiments.compare.workers import choose_slots
from eal_nmt.system import devices
from eal_nmt.system.errors import UserError
from tests.nmt.support import launch, train_arguments

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12020). Please update"
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nSearch for"
MISMATCH = "Unexpected error from cudaGetDeviceCount(). Error 803: system has unsupported display"
BUSY = "CUDA error: CUDA-capable device(s) is/are busy or unavailable\nSearch for"


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Give torch these GPUs and faults. Returns the GPUs on which a context gets opened."""

    def make(gpus=1, counted=None, built=True, init_error=None, kernel_error=None):
        (tmp_path / "dev").mkdir()
        for name in ("ctl", *range(gpus)):
            (tmp_path / "dev" / f"nvidia{name}").touch()
        monkeypatch.setattr(devices, "_DEVICE_FILES", tmp_path / "dev")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
        opened, count, ones = [], (gpus if counted is None else counted) * built, torch.ones
        stand_ins = {
            "device_count": lambda: count,
            "is_available": lambda: count > 0 and not init_error,
            "init": Mock(side_effect=RuntimeError(init_error or "No CUDA GPUs are available")),
            "get_device_capability": lambda _: (7, 0),
            "get_arch_list": lambda: ["sm_75", "sm_80"],
        }
        for name, stand_in in stand_ins.items():
            monkeypatch.setattr(torch.cuda, name, stand_in)

        def kernel(*arguments, device=None, **options):
            if "cuda" in str(device):
                opened.append(device)
                if kernel_error:
                    raise RuntimeError(kernel_error)
            return ones(*arguments, **options)

        monkeypatch.setattr(torch, "ones", kernel)
        return opened

    return make


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"init_error": OLD_DRIVER}, "the driver is too old"),
        ({"init_error": MISMATCH, "counted": 0}, "Error 803"),
        ({"kernel_error": NO_KERNEL}, "built for sm_75 sm_80. Install a torch that is built for"),
        ({"kernel_error": BUSY}, "busy or unavailable. Check"),
    ],
)
@pytest.mark.parametrize("name", ["auto", "cuda"])
def test_an_unusable_gpu_is_named_before_any_data_is_prepared(
    machine, refused, data, tmp_path, fault, cause, name
):
    machine(**fault)
    error = refused(*train_arguments(data, tmp_path / "run", "--device", name))
    assert cause in error
    assert "--device cpu" in error
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("gpus", "visible"), [(0, None), (0, "0"), (1, ""), (1, "-1")])
def test_with_no_gpu_to_use_auto_is_the_cpu(machine, monkeypatch, capsys, gpus, visible):
    machine(gpus, counted=0)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert devices.choose_device("auto") == torch.device("cpu")
    assert choose_slots(["auto"], 2) == ["cpu", "cpu"]
    assert capsys.readouterr().err == ""


def test_a_torch_without_cuda_says_that_it_leaves_the_gpu_idle(machine, capsys):
    machine(built=False)
    assert devices.choose_device("auto") == torch.device("cpu")
    assert "using the CPU and not the GPU" in capsys.readouterr().err


def test_each_rank_opens_its_own_gpu_only(machine):
    opened = machine(4)
    assert {devices.choose_device("auto", 2)} == set(opened) == {torch.device("cuda", 2)}
    with pytest.raises(UserError, match="there is no cuda:4"):
        devices.choose_device("auto", 4)


def test_a_comparison_shares_out_the_gpus_and_opens_none(machine):
    opened = machine(2)
    assert choose_slots(["auto"], 2) == ["cuda:0", "cuda:1"] * 2
    assert choose_slots(["cuda:1", "cpu"], 1) == ["cuda:1", "cpu"]
    assert opened == []


@pytest.mark.parametrize("counted", [0, 1])
def test_a_comparison_names_a_bad_driver_before_it_starts_a_run(machine, counted):
    machine(counted=counted, init_error=OLD_DRIVER)
    with pytest.raises(UserError, match="the driver is too old"):
        choose_slots(["auto"], 1)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_driver_holds_no_context_for_a_comparisons_parent():
    script = (
        "import torch; from eal_nmt.experiments.compare.workers import choose_slots;"
        "print(choose_slots(['auto'], 1)[0], torch._C._cuda_hasPrimaryContext(0))"
    )
    assert launch(python=("-c", script)).communicate(timeout=120)[0] == "cuda:0 False\n"
