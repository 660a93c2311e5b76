"""A spare gets the batches that the lost rank would have, whatever the loader is like."""

import itertools
import queue
import random
import threading
import time

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader

from huygens.migration import MigrationError
from huygens.migration._state.data import Data
from huygens.migration._state.generators import Generators
from huygens.migration._state.recent_batches import RecentBatches
from support.trainer import Noisy

pytestmark = pytest.mark.filterwarnings("ignore:.*(set_vital|worker processes)")


class Stream:
    """It can save its position, has NumPy in its state, and cannot be read again."""

    def __init__(self):
        self.count = np.zeros(1)

    def __iter__(self):
        while True:
            self.count += 1
            yield [torch.rand(1) + self.count[0]]

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


class Prefetching(Stream):
    """Its state is ahead of the batches that it has given."""

    def __iter__(self):
        batches = super().__iter__()
        ahead = [next(batches), next(batches)]
        for each in batches:
            ahead.append(each)
            yield ahead.pop(0)


class OwnGenerator:
    """Unseeded, and it shuffles one list again and again."""

    def __init__(self):
        self.rng, self.order = np.random.default_rng(), list(range(84))

    def __iter__(self):
        self.rng.shuffle(self.order)
        return iter(self.order)


class ShuffleBuffer(IterableDataset):
    passes = 0

    def __iter__(self):
        self.passes, buffer = self.passes + 1, []
        for each in range(100 * self.passes, 100 * self.passes + 90):
            buffer.append(each)
            if len(buffer) > 6:
                yield [buffer.pop(random.randrange(6))]


class InAThread:
    def __init__(self):
        self.rng = random.Random()

    def __iter__(self):
        def fill():
            for _ in range(21):
                batches.put([torch.tensor(self.rng.random())])

        batches = queue.SimpleQueue()
        threading.Thread(target=fill).start()
        return (batches.get() for _ in range(21))


LOADERS = {
    "shuffled": lambda: DataLoader(Noisy(), 4, shuffle=True),
    "its own generator": lambda: DataLoader(Noisy(), 4, shuffle=True, generator=torch.Generator()),
    "a sampler's generator": lambda: DataLoader(Noisy(), 4, sampler=OwnGenerator()),
    "a shuffle buffer": lambda: DataLoader(ShuffleBuffer(), 4),
    "persistent workers": lambda: DataLoader(
        Noisy(), 4, shuffle=True, num_workers=2, persistent_workers=True
    ),
    "torchdata": lambda: StatefulDataLoader(Noisy(), 4, shuffle=True),
    "torchdata's workers": lambda: StatefulDataLoader(Noisy(), 4, shuffle=True, num_workers=2),
    "a stream": Stream,
    "prefetching": Prefetching,
    "a thread": InAThread,
}


def data_of(loader, **options):
    return Data(loader, Generators(None), **{"is_checked": True} | options)


def take(data, count):
    """The trainer draws too, and differently in each process."""
    return [(data.next_batch()[0].tolist(), random.seed(), torch.seed())[0] for _ in range(count)]


@pytest.mark.parametrize("kind", LOADERS)
def test_a_spare_and_a_rank_that_goes_back_get_the_same_batches(kind):
    old, batches, positions = data_of(LOADERS[kind]()), [], []
    for _ in range(48):
        positions.append(old.position)
        batches += take(old, 1)
    assert batches[:21] != batches[21:42]
    for taken in (3, 21, 39):
        for data in (data_of(LOADERS[kind]()), old):
            data.go_to(positions[taken])
            assert take(data, 6) == batches[taken : taken + 6]


def test_a_loader_with_a_true_state_is_not_read_from_its_start(monkeypatch):
    take(old := data_of(Stream()), 200)
    reads = itertools.count()
    monkeypatch.setattr(torch, "rand", lambda size, rand=torch.rand: (next(reads), rand(size))[1])
    data_of(Stream()).go_to(old.position)
    assert next(reads) <= 16


def test_ranks_that_seed_one_generator_differently_get_different_batches():
    firsts = []
    for rank in range(2):
        torch.manual_seed(0), np.random.seed(0), random.seed(rank)  # noqa: NPY002
        firsts.append(take(data_of(DataLoader(Noisy(), 4)), 2))
    assert firsts[0] != firsts[1]


def test_a_loader_that_does_not_repeat_itself_is_caught():
    def loader():
        return DataLoader(range(9), collate_fn=lambda _: [torch.tensor(time.time_ns())])

    take(old := data_of(loader()), 3)
    with pytest.raises(MigrationError, match=r"the same first 3 batches of epoch 0.*check_data=False"):
        data_of(loader()).go_to(old.position)
    data_of(loader(), is_checked=False).go_to(old.position)


def test_a_loader_that_is_exhausted_is_an_error():
    (data := data_of(iter([1]))).next_batch()
    with pytest.raises(MigrationError, match="can be read only once"):
        data.next_batch()


@pytest.mark.parametrize("change", [dict.clear, lambda batch: batch["x"].mul_(2)])
def test_a_batch_that_the_trainer_changed_comes_again_as_it_was(change):
    batches = RecentBatches(data_of(DataLoader([{"x": each} for each in range(1, 4)])), keeps=True)
    for first in (1, 2):
        position = batches.position
        for _ in range(3):
            batch = batches.next_batch()
            assert batch["x"].item() == first
            change(batch)
            batches.go_to(position)
        batches.next_batch()
