"""Counting the memory that torch's operations would take on a GPU, with tensors on the `meta` device."""

import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class PeakMemory(TorchDispatchMode):
    """`peak` is the most bytes that tensors made in the `with` block held at once. Libraries' workspaces are unseen."""

    def __init__(self):
        super().__init__()
        self.peak = 0
        self._sizes = {}

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **(options or {}))
        given = {id(each.untyped_storage()) for each in tree_leaves(arguments) if isinstance(each, torch.Tensor)}
        for storage in (each.untyped_storage() for each in tree_leaves(result) if isinstance(each, torch.Tensor)):
            if id(storage) not in given and id(storage) not in self._sizes:
                self._sizes[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self._sizes.pop, id(storage))
        self.peak = max(self.peak, sum(self._sizes.values()))
        return result
