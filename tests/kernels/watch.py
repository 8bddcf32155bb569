"""Records what PyTorch is asked to compute."""

import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []
        self.sizes = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.names.append(str(function))
        if torch.is_tensor(result):
            self.sizes.append(result.numel())
        return result


class HeldMemory(TorchDispatchMode):
    """The most bytes that new tensors hold at once. This works on meta tensors too."""

    def __init__(self):
        super().__init__()
        self.held = self.peak = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        old = {id(t.untyped_storage()) for t in tree_leaves((args, kwargs)) if torch.is_tensor(t)}
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            if id(storage := tensor.untyped_storage()) not in old:
                self._change(storage.nbytes())
                weakref.finalize(storage, self._change, -storage.nbytes())
        return result

    def _change(self, size):
        self.held += size
        self.peak = max(self.peak, self.held)


class Launches(TorchDispatchMode):
    """Counts the kernels that a GPU would launch, and the bytes that they read and write.

    Products are counted and not run, since on meta tensors some of them run as several steps.
    """

    def __init__(self):
        super().__init__()
        self.names, self.moved, self.flops = [], 0, 0

    def add(self, name, *tensors):
        self.names.append(name)
        for tensor in filter(torch.is_tensor, tree_leaves(tensors)):
            self.moved += min(tensor.nbytes, tensor.untyped_storage().nbytes())

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.overloadpacket.__name__
        if name in ("mm", "addmm", "addmm_") and ("out" in kwargs or name == "addmm_"):
            result = kwargs.get("out", args[0])
            left, right = args[:2] if name == "mm" else args[1:3]
            added = args[0] if name != "mm" and kwargs.get("beta", 1) else None
            self.flops += 2 * left.numel() * right.shape[1]
            self.add("product", left, right, added, result)
            return result
        result = function(*args, **kwargs)
        if torch.is_tensor(result) and not function.is_view and "empty" not in name:
            self.add(name, args[1:] if name in ("copy_", "fill_", "zero_") else args, result)
        return result
