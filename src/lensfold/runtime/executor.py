"""Independent tasks, run through one `concurrent.futures.Executor`."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from lensfold.runtime.errors import InputError
from lensfold.runtime.progress import with_progress_bar

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class Runner:
    """Maps a function over tasks, in the calling thread if it has no executor."""

    executor: Executor | None = None
    progress: bool = False

    def map(self, function: Callable[[Task], Outcome], tasks: Sequence[Task], label: str = "") -> list[Outcome]:
        """The outcomes in the tasks' order. A label shows a progress bar, if those are on."""
        outcomes = self.executor.map(function, tasks) if self.executor else map(function, tasks)
        return list(with_progress_bar(outcomes, len(tasks), label) if self.progress and label else outcomes)


SERIAL = Runner()


@contextmanager
def running(workers: int | None, executor: Executor | None = None, progress: bool = False) -> Iterator[Runner]:
    """A runner on the given executor, or else on `workers` threads (None: one for each usable core)."""
    if workers is None:
        workers = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if workers < 1:
        raise InputError(f"workers must be at least 1, not {workers}")
    if executor or workers == 1:
        yield Runner(executor, progress)
        return
    pool = ThreadPoolExecutor(workers)
    try:
        yield Runner(pool, progress)
    finally:
        pool.shutdown(cancel_futures=True)


def task_generator(seed: int, *task: int) -> np.random.Generator:
    """Random numbers of one task, the same on any executor and in any order."""
    if seed < 0:
        raise InputError(f"the seed must not be negative; got {seed}")
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=task))
