"""Copies gradients into flat buffers and back, so that an abandoned all-reduce cannot damage them."""

from collections import defaultdict
from typing import NamedTuple

import torch
from torch.nn import Parameter

from huygens.migration._errors import MigrationError


class _Bucket(NamedTuple):
    flat: torch.Tensor
    parameters: list[Parameter]
    views: list[torch.Tensor]
    used: torch.Tensor  # the tail of `flat`: whether any rank has a gradient for each


def _bucket(parameters: list[Parameter], device: torch.device) -> _Bucket:
    sizes = [*(each.numel() for each in parameters), len(parameters)]
    flat = torch.empty(sum(sizes), dtype=parameters[0].dtype, device=device)
    *parts, used = flat.split(sizes)
    return _Bucket(
        flat, parameters, [part.view(each.shape) for part, each in zip(parts, parameters, strict=True)], used
    )


class Gradients:
    def __init__(self, model: torch.nn.Module, device: torch.device) -> None:
        self._parameters, self._device = list(model.parameters()), device
        self._trained: list[bool] = []
        self._buckets: list[_Bucket] = []

    @torch.no_grad()
    def stage(self, size: int) -> list[torch.Tensor]:
        """Returns the tensors to sum over all ranks."""
        if (trained := [each.requires_grad for each in self._parameters]) != self._trained:
            by_dtype = defaultdict(list)
            for each in self._parameters:
                if each.requires_grad:
                    by_dtype[each.dtype].append(each)
            self._buckets = [_bucket(each, self._device) for each in by_dtype.values()]
            self._trained = trained
        for bucket in self._buckets:
            bucket.used.fill_(1)
            for index, (parameter, view) in enumerate(zip(bucket.parameters, bucket.views, strict=True)):
                if (gradient := parameter.grad) is None:
                    view.zero_()
                    bucket.used[index] = 0
                elif gradient.is_sparse:
                    raise MigrationError("sparse gradients cannot be averaged: make the embedding dense")
                else:
                    if gradient.data_ptr() == view.data_ptr():  # it was zeroed in place, not dropped
                        parameter.grad = gradient.clone()
                    torch.div(gradient.to(self._device), size, out=view)
        return [each.flat for each in self._buckets]

    def abandon(self) -> None:
        """A stuck collective may still write to the buffers, so the next `stage` allocates new ones."""
        self._trained = []

    @torch.no_grad()
    def apply(self) -> None:
        for bucket in self._buckets:
            for index, (parameter, view) in enumerate(zip(bucket.parameters, bucket.views, strict=True)):
                if parameter.grad is None and not bucket.used[index]:
                    continue
                can_alias = parameter.device == view.device and parameter.is_contiguous()
                parameter.grad = view if can_alias else torch.empty_like(parameter).copy_(view)
