"""The state at the start of a step. It refers to the large tensors, so it is valid until they change."""

from collections import defaultdict
from collections.abc import Sequence

import torch

from huygens.migration._state.packing import Packed
from huygens.migration._state.shards import local

_SAMPLED = 8  # elements of each tensor


class Sampler:
    """Reads a few elements of many tensors at once. A change through `data` does not raise a version."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._tensors, self._addresses = tensors, self.addresses(tensors)
        self._views: dict[torch.device, list[torch.Tensor]] = defaultdict(list)
        for each in (local(each).detach() for each in tensors):
            if each.numel() and each.layout == torch.strided:
                count = min(_SAMPLED, each.numel()) if each.is_contiguous() else 1
                start = each.storage_offset() + (each.numel() - count) // 2 * each.is_contiguous()
                self._views[each.device].append(each.as_strided((count,), (1,), start).view(torch.uint8))

    @staticmethod
    def addresses(tensors: Sequence[torch.Tensor]) -> list[int]:
        return [local(each).data_ptr() for each in tensors]

    def fits(self, tensors: Sequence[torch.Tensor] | None = None) -> bool:
        return self.addresses(tensors or self._tensors) == self._addresses

    def read(self) -> list[torch.Tensor]:
        return [torch.cat(each) for each in self._views.values()]


class Capture:
    def __init__(self, packed: Packed, sampler: Sampler, gpu: torch.device | None) -> None:
        self.packed, self._versions = packed, [each._version for each in packed.tensors]
        self._sampler, self._samples = sampler, sampler.read()
        self.ready = torch.cuda.current_stream(gpu).record_event() if gpu else None  # for another stream

    def is_unchanged(self) -> bool:
        return [each._version for each in self.packed.tensors] == self._versions

    def has_same_samples(self) -> bool:
        """Only for the trainer's thread, since it waits for the GPU."""
        return self._sampler.fits() and all(map(torch.equal, self._samples, self._sampler.read()))
