"""Lets tensors on the CPU pass for a GPU's, and counts the host's waits for that GPU."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from eal_nmt import positions

CUDA = torch.device("cuda", 0)
READS = {"item", "tolist", "numpy", "__bool__", "__int__", "__float__", "__index__"}
SIZED_BY_VALUES = {"nonzero", "argwhere", "masked_select", "unique", "repeat_interleave"}


def on_gpu(value):
    return isinstance(value, torch.Tensor) and vars(value).get("on_gpu", False)


def put_on_gpu(result):
    for tensor in tree_leaves(result):
        if isinstance(tensor, torch.Tensor):
            tensor.on_gpu = True
    return result


class Waits(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.count, self.under_way = 0, []
        positions._built.cache_clear()

    def __exit__(self, *error):
        positions._built.cache_clear()  # or a real GPU would get the tables that only pass for its
        return super().__exit__(*error)

    def wait(self):
        self.count += 1
        while self.under_way:
            torch.Tensor.copy_(*self.under_way.pop())

    def copy(self, tensor, device="cpu", non_blocking=False):
        if (torch.device(device) == CUDA) == on_gpu(tensor):
            return tensor
        if on_gpu(tensor) and non_blocking:
            self.under_way.append((torch.full_like(tensor, -7), tensor.clone()))
            return self.under_way[-1][0]  # rubbish, until the host has waited
        if not (non_blocking and hasattr(tensor, "pinned")):
            self.wait()
        return tensor.clone() if on_gpu(tensor) else put_on_gpu(tensor.clone())

    def __torch_function__(self, function, _types, arguments=(), options=None):
        name, options = function.__name__, options or {}
        tensors = [t for t in tree_leaves((arguments, options)) if isinstance(t, torch.Tensor)]
        if name == "pin_memory":
            pinned = arguments[0].clone()
            pinned.pinned = True
            return pinned
        if name == "cpu" or (name == "to" and isinstance(arguments[1], str | torch.device)):
            return self.copy(*arguments, **options)
        if options.get("device") == CUDA:
            if name in ("tensor", "as_tensor"):
                self.wait()
            return put_on_gpu(function(*arguments, **options | {"device": "cpu"}))
        if not any(map(on_gpu, tensors)):
            return function(*arguments, **options)
        if name == "__get__":
            pretended = {"device": CUDA, "is_cpu": False, "is_cuda": True}
            if function.__self__.__name__ in pretended:
                return pretended[function.__self__.__name__]
        indices = tree_leaves(arguments[1]) if name in ("__getitem__", "__setitem__") else []
        indices = [index for index in indices if isinstance(index, torch.Tensor)]
        copied = any(index.dtype == torch.bool or not on_gpu(index) for index in indices)
        scalar_write = name == "__setitem__" and indices and not on_gpu(arguments[2])
        if copied or scalar_write or name in READS | SIZED_BY_VALUES:
            self.wait()
        else:
            assert all(on_gpu(t) or t.dim() == 0 for t in tensors), f"{name} mixes devices"
        return put_on_gpu(function(*arguments, **options))
