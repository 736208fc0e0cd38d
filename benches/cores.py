"""A projection of the default calls on an atlas to 16 and 64 cores.

    python benches/cores.py DATA CACHE [--atlas NAME] [--job NAME...] [--cores N...] [--rounds N]

Each call runs on one thread, with its work cut as for that many cores, and the CPU time of every
task and of everything in between is recorded, Python's included. The record is then replayed as the
pool would hand the tasks out. It is a projection: it ignores memory bandwidth, shared caches and
locks in the kernel. Speed-ups are over the call with n_threads=1. The atlases and the jobs are
those of atlas.py.
"""

import argparse
import heapq
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import rankfold
from atlas import ATLASES, JOBS, Job, cached, matrix
from rankfold._rankfold import keep_record

#: The steps of src/runtime/record.rs.
CALL, RETURN, FORK, TASK, JOIN = range(5)
#: Each thread wakes this many others, as in src/runtime/pool.rs.
FAN_OUT = 8
#: The assumed seconds for each level of waking, and for a join.
WAKE_SECONDS, JOIN_SECONDS = 10e-6, 5e-6

Event = tuple[int, str, float]


@dataclass
class Serial:
    place: str
    seconds: float


@dataclass
class Map:
    place: str
    #: The seconds that each thread takes to make its scratch.
    scratch: float = 0.0
    tasks: list[list["Serial | Map"]] = field(default_factory=list)


Steps = list[Serial | Map]


def record(X: Any, job: Job, cores: int) -> list[Event]:
    model = getattr(rankfold, job.estimator)(**job.parameters, random_state=0, n_threads=cores)
    keep_record(True)
    start = time.process_time()
    model.fit_transform(X)
    end = time.process_time()
    return [(RETURN, "start", start), *keep_record(False), (CALL, "end", end)]


def parse(events: list[Event]) -> Steps:
    whole: Steps = []
    open_maps: list[Map] = []
    for (step, place, start), (_, next_place, end) in pairwise(events):
        if step == FORK:
            open_maps.append(Map(place, end - start))
            continue
        if step == TASK:
            open_maps[-1].tasks.append([])
        ended = [open_maps.pop()] if step == JOIN else []
        name = f"{'Python, ' if step == RETURN else ''}{place} to {next_place}"
        steps = open_maps[-1].tasks[-1] if open_maps else whole
        steps += [*ended, Serial(name, end - start)]
    return whole


def work(steps: Steps) -> float:
    return sum(
        step.seconds if isinstance(step, Serial) else step.scratch + sum(map(work, step.tasks))
        for step in steps
    )


class Replay:
    """The seconds of some steps, and the places where cores stood idle."""

    def __init__(self, wake: float, join: float) -> None:
        self.wake, self.join = wake, join
        #: In seconds of one core.
        self.idle: Counter[str] = Counter()
        self.busy: Counter[str] = Counter()
        self.visits: Counter[str] = Counter()
        self.tasks: Counter[str] = Counter()

    def seconds(self, step: Serial | Map, cores: int) -> float:
        if isinstance(step, Serial):
            seconds, busy, tasks = step.seconds, step.seconds, 1
        elif any(len(task) > 1 for task in step.tasks):
            return self.of_runs(step, cores)
        else:
            seconds, busy, tasks = self.of_map(step, cores), work([step]), len(step.tasks)
        self.idle[step.place] += cores * seconds - busy
        self.busy[step.place] += busy
        self.visits[step.place] += 1
        self.tasks[step.place] += tasks
        return seconds

    def of_map(self, step: Map, cores: int) -> float:
        threads, end = min(cores, len(step.tasks)), 0.0
        draws = drawn(step.tasks, threads)
        free = [(step.scratch + self.wake * depth(thread), thread) for thread in range(threads)]
        while free:
            now, thread = heapq.heappop(free)
            if (task := next(draws[thread], None)) is not None:
                now += work(task)
                end = max(end, now)
                heapq.heappush(free, (now, thread))
        return end + (self.join if threads > 1 else 0.0)

    def of_runs(self, step: Map, cores: int) -> float:
        """Of tasks with maps of their own. The unfinished ones divide the cores among them."""
        unfinished = len(step.tasks)
        threads, now, held = min(cores, unfinished), 0.0, 0.0
        draws = drawn(step.tasks, threads)
        runs: list[Iterator[Serial | Map] | None] = [None] * threads
        free = [(self.wake * depth(thread), thread) for thread in range(threads)]
        while free:
            now, thread = heapq.heappop(free)
            if (run := runs[thread]) is None:
                if (task := next(draws[thread], None)) is None:
                    continue
                runs[thread], seconds = iter(task), 0.0
            elif (inner := next(run, None)) is None:
                runs[thread], unfinished, seconds = None, unfinished - 1, 0.0
            else:
                share = max(1, cores // unfinished)
                seconds = self.seconds(inner, share)
                held += share * seconds
            heapq.heappush(free, (now + seconds, thread))
        place = f"{step.place}, cores that no run holds"
        self.idle[place] += cores * now - held
        self.visits[place] += 1
        self.tasks[place] += len(step.tasks)
        return now + self.join


def depth(thread: int) -> int:
    """How many wakings it takes to reach a thread."""
    return 0 if thread == 0 else 1 + depth((thread - 1) // FAN_OUT)


def drawn(tasks: list[Steps], threads: int) -> list[Iterator[Steps]]:
    """What each thread draws: from its own share, and then from the others' in turn."""
    cuts = [len(tasks) * thread // threads for thread in range(threads + 1)]
    shares = [iter(tasks[cuts[thread] : cuts[thread + 1]]) for thread in range(threads)]
    return [chain(*shares[thread:], *shares[:thread]) for thread in range(threads)]


def report(
    steps: Steps, cores: int, alone: float, options: argparse.Namespace
) -> tuple[float, list[str]]:
    """The projected seconds, and the lines that tell of them."""
    replay = Replay(1e-6 * options.wake, 1e-6 * options.join)
    seconds = sum(replay.seconds(step, cores) for step in steps)
    lines = [
        f"{cores} cores: {seconds:.3f} s, {alone / seconds:.1f}x the speed on one ({alone:.2f} s); "
        f"cut for {cores}, the work is {work(steps):.2f} s"
    ]
    for place, idle in replay.idle.most_common(options.blame):
        visits = replay.visits[place]
        lines.append(
            f"  {1e3 * idle / cores:7.1f} ms lost of {1e3 * replay.busy[place]:7.1f} ms of work, "
            f"{visits:5} times {replay.tasks[place] / visits:3.0f} tasks: "
            f"{place.replace('src/', '')}"
        )
    return seconds, lines


def main() -> None:
    in_memory = [name for name, job in JOBS.items() if not job.file]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--atlas", choices=ATLASES, default="plain")
    parser.add_argument("--job", nargs="+", choices=in_memory, default=in_memory)
    parser.add_argument("--cores", nargs="+", type=int, default=[16, 64])
    parser.add_argument("--rounds", type=int, default=3, help="the best of this many counts")
    parser.add_argument("--blame", type=int, default=5, help="how many places to list")
    parser.add_argument("--wake", type=float, default=1e6 * WAKE_SECONDS, help="in microseconds")
    parser.add_argument("--join", type=float, default=1e6 * JOIN_SECONDS, help="in microseconds")
    options = parser.parse_args()
    print(
        f"A projection, which ignores memory bandwidth. A fork costs {options.wake:g} µs for each "
        f"level of {FAN_OUT} threads that it wakes, and a join {options.join:g} µs."
    )
    for name in options.job:
        X = matrix(cached(options.atlas, options.data, options.cache), JOBS[name])
        alone = min(work(parse(record(X, JOBS[name], 1))) for _ in range(options.rounds))
        for cores in options.cores:
            records = (parse(record(X, JOBS[name], cores)) for _ in range(options.rounds))
            _, lines = min(report(steps, cores, alone, options) for steps in records)
            print(f"{name} on " + "\n".join(lines), flush=True)


if __name__ == "__main__":
    main()
