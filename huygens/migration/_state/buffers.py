"""The modules' buffers. Unlike parameters, they change during a pass, and differently on each rank."""

from collections.abc import Iterable, Mapping

import torch

from huygens.migration._state.shards import local


class Buffers:
    def __init__(self, modules: Mapping[str, torch.nn.Module]) -> None:
        self._modules = {prefix: each for prefix, each in modules.items() if each._buffers}
        self._changing: set[str] = set()
        self._saved: dict[str, torch.Tensor] = {}

    def live(self) -> dict[str, torch.Tensor]:
        return {
            f"{prefix}.{name}": buffer
            for prefix, module in self._modules.items()
            for name, buffer in module._buffers.items()
            if buffer is not None
        }

    def _find_changes(self) -> dict[str, torch.Tensor]:
        """By value: batch norm's kernels leave a tensor's version as it is. One that grows is a cache."""
        live = self.live()
        for name, buffer in live.items():
            saved = self._saved.get(name)
            if saved is None or saved.shape != buffer.shape:
                self._saved[name] = buffer.detach().clone()
            elif name not in self._changing and not torch.equal(local(saved), local(buffer)):
                self._changing.add(name)
        return live

    def save(self) -> dict[int, torch.Tensor]:
        """At the start of a step. Returns a copy of each, by the id of the live one."""
        live = self._find_changes()
        for name in self._changing & live.keys():
            self._saved[name] = live[name].detach().clone()
        return {id(buffer): self._saved[name] for name, buffer in live.items()}

    def changing(self) -> dict[str, torch.Tensor]:
        return {name: local(each) for name, each in self._find_changes().items() if name in self._changing}

    def constant(self) -> dict[str, torch.Tensor]:
        return {name: each for name, each in self.live().items() if name not in self._changing}

    @torch.no_grad()
    def load(self, values: Mapping[str, torch.Tensor], *, may_shrink: bool = True) -> None:
        """A cache that has grown stays so, unless `may_shrink`: its module may keep the size elsewhere."""
        for prefix, module in self._modules.items():
            for name, buffer in module._buffers.items():
                if (value := values.get(f"{prefix}.{name}")) is None:
                    continue
                is_cache = name in module._non_persistent_buffers_set
                if buffer is not None and local(value).shape == local(buffer).shape:
                    local(buffer).copy_(local(value))
                elif buffer is None or may_shrink or not is_cache or value.numel() > buffer.numel():
                    module._buffers[name] = value.to(
                        value.device if buffer is None else buffer.device, copy=True
                    )

    def follow(self, values: Mapping[str, torch.Tensor]) -> None:
        """Takes rank 0's, as DDP does. `values` lacks those that rank 0 has never changed."""
        self._find_changes()
        self.load({name: self._saved[name] for name in self._changing} | dict(values))

    def forget(self, changing: Iterable[str]) -> None:
        """After a state was loaded, which is no change of the trainer's."""
        self._saved = {}
        self._changing.update(changing)
