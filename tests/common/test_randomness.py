"""The generators of GPUs are seeded, kept and put back with the others."""

import pickle

import pytest
import torch

from rlverdict.common.randomness import (
    borrowed_globals,
    global_state,
    has_drawn_since,
    seed_globals,
    set_global_state,
)


class FakeGenerator:
    seed = offset = 0

    def initial_seed(self):
        return self.seed

    def get_offset(self):
        return self.offset

    def get_state(self):
        return torch.tensor([self.seed, self.offset], dtype=torch.uint64).view(torch.uint8)


class FakeCuda:
    """As `torch.cuda` does, it puts calls off until it starts, and then makes the seeding last."""

    def __init__(self, n_gpus=2):
        self.n_gpus, self.default_generators, self.put_off, self.seed = n_gpus, (), [], 12345

    def device_count(self):
        return self.n_gpus

    def init(self):
        if not self.default_generators:
            self.default_generators = tuple(FakeGenerator() for _ in range(self.n_gpus))
            for arguments in self.put_off:
                self.set_rng_state(*arguments)
            self.manual_seed_all(self.seed)

    def manual_seed_all(self, seed):
        self.seed = seed
        for generator in self.default_generators:
            generator.seed, generator.offset = seed, 0

    def set_rng_state(self, state, gpu):
        if not self.default_generators:
            return self.put_off.append((state, gpu))
        generator = self.default_generators[gpu]
        generator.seed, generator.offset = state.view(torch.uint64).tolist()
        return None

    def draw(self):
        self.init()
        self.default_generators[-1].offset += 4
        return self.default_generators[-1].get_state().tolist()


@pytest.fixture
def new_process(monkeypatch):
    def start(n_gpus=2):
        monkeypatch.setattr(torch, "cuda", FakeCuda(n_gpus))
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
        return torch.cuda

    with borrowed_globals():
        yield start
        monkeypatch.undo()


@pytest.mark.parametrize("draws_before", [0, 2])
def test_a_gpu_repeats_and_resumes_in_a_new_process(new_process, draws_before):
    def draws(seed, count):
        cuda = new_process()
        seed_globals(seed)
        return [cuda.draw() for _ in range(count)]

    whole = draws(7, 4)
    assert draws(8, 4) != whole
    start = draws(7, draws_before)
    checkpoint = pickle.dumps(global_state())
    cuda = new_process()
    seed_globals(99)
    set_global_state(pickle.loads(checkpoint))
    assert start + [cuda.draw() for _ in range(4 - draws_before)] == whole


def test_a_block_that_starts_cuda_leaves_no_trace(new_process):
    cuda = new_process()
    seed_globals(7)
    before = global_state()
    with borrowed_globals(8):
        cuda.draw()
    assert not has_drawn_since(before)
    found = cuda.draw()
    assert has_drawn_since(before)
    cuda = new_process()
    seed_globals(7)
    assert found == cuda.draw()


def test_cuda_is_not_started_for_a_run_on_the_cpu_or_where_there_is_no_gpu(new_process):
    new_process().draw()
    of_a_gpu_run = global_state()
    seed_globals(7)
    for state, n_gpus in [(global_state(), 2), (of_a_gpu_run, 0)]:
        cuda = new_process(n_gpus)
        with borrowed_globals(1):
            set_global_state(state)
        assert not cuda.default_generators and not cuda.put_off
