"""How often our intervals cover the truth, and how often our verdicts name a false winner.

Run `python -m benchmarks.calibration`. Every cell has its own seed, so the tables repeat exactly.
It fails if identical agents give a false winner more than 5% of the time, beyond three standard
errors of the simulation.
"""

import argparse
import math
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import combinations

import numpy as np
import pandas as pd

from rlverdict.stats import StatisticsSettings, sample_efficiency
from rlverdict.stats.aggregates import aggregates, profile
from rlverdict.stats.bootstrap import stream
from rlverdict.stats.improvement import improvements
from rlverdict.stats.relabellings import Relabellings
from rlverdict.stats.sample import Sample
from rlverdict.stats.sequential import decide_sequentially
from rlverdict.stats.significance import holm, p_value

Rng = np.random.Generator
Shape = Callable[[Rng, int], np.ndarray]

ALPHA = 0.05
RESAMPLES = 999
TASK_SDS = (0.5, 1, 1, 1.5, 2)
TESTS = ("welch", "permutation", "mann_whitney")
COVERAGE_RUNS = (3, 5, 10, 20)
VERDICT_RUNS = (5, 10, 20)
CROWDS = (2, 3, 4, 6, 10)


def normal(rng: Rng, n: int, mean: float = 0, sd: float = 1) -> np.ndarray:
    return rng.normal(mean, sd, n)


def bimodal(rng: Rng, n: int) -> np.ndarray:
    return np.where(rng.random(n) < 0.2, rng.normal(0.1, 0.05, n), rng.normal(1, 0.1, n))


def skewed(rng: Rng, n: int) -> np.ndarray:
    return rng.lognormal(0, 1, n)


def ceiling(rng: Rng, n: int) -> np.ndarray:
    return np.where(rng.random(n) < 0.7, 500, rng.uniform(100, 500, n))


SHAPES: dict[str, Shape] = {each.__name__: each for each in (normal, bimodal, skewed, ceiling)}
SDS = {
    "normal": 1,
    "bimodal": math.sqrt(0.2 * 0.05**2 + 0.8 * 0.1**2 + 0.2 * 0.8 * 0.9**2),
    "skewed": math.sqrt(math.e * (math.e - 1)),
    "ceiling": math.sqrt(0.3 * 400**2 / 3 - 60**2),
}
# Where each shape is put at 0 in a suite: its mean, or its ceiling, so that the tasks tie there.
ORIGINS = {"normal": 0, "bimodal": 0.82, "skewed": math.sqrt(math.e), "ceiling": 500}

EQUAL_MEANS: dict[str, list[Shape]] = {
    "sd 1 against sd 4": [normal, partial(normal, sd=4)],
    "bimodal against steady": [bimodal, partial(normal, mean=0.82, sd=0.1)],
    "skewed against normal": [skewed, partial(normal, mean=math.sqrt(math.e))],
}
ONE_SD_APART: list[Shape] = [normal, partial(normal, mean=1)]


def tasks_of(shape: str, count: int) -> list[Shape]:
    """The shape itself, or five tasks of that shape with different spreads and offsets."""
    if count == 1:
        return [SHAPES[shape]]

    def task(rng: Rng, n: int, sd: float, offset: float) -> np.ndarray:
        return (SHAPES[shape](rng, n) - ORIGINS[shape]) / SDS[shape] * sd + offset

    offsets = np.zeros(5) if shape == "ceiling" else np.linspace(-1, 1, 5)
    return [partial(task, sd=s, offset=o) for s, o in zip(TASK_SDS, offsets, strict=True)]


def draw(agent: str, tasks: Sequence[Shape], sizes: Iterable[int], rng: Rng) -> Sample:
    strata = tuple(np.sort(task(rng, n)) for task, n in zip(tasks, sizes, strict=True))
    return Sample(agent, "env", tuple(map(str, range(len(tasks)))), strata)


@cache
def truth(shape: str, count: int) -> dict[str, float]:
    """Population values from a million draws of each task, in plain NumPy."""
    rng = stream(0, "truth", shape, count)
    scores = np.array([task(rng, 1_000_000) for task in tasks_of(shape, count)])
    ranked = np.sort(scores, axis=None)
    threshold = ranked[len(ranked) // 5]
    return {
        "mean": scores.mean(),
        "median": np.median(scores if count == 1 else scores.mean(axis=1)),
        "iqm": ranked[len(ranked) // 4 : -len(ranked) // 4].mean(),
        "optimality_gap": np.maximum(1 - scores, 0).mean(),
        "threshold": threshold,
        "profile": (scores > threshold).mean(),
    }


def covers(value: float, low: float, high: float, target: float) -> bool:
    """Where constant scores give no interval, only the value itself counts."""
    if math.isnan(low):
        low = high = value
    return bool(low - 1e-9 <= target <= high + 1e-9)


@cache
def coverage(shape: str, sizes: tuple[int, ...], interval: str, trials: int) -> dict[str, float]:
    """The share of trials in which each aggregate's interval holds the population value."""
    rng, target = stream(0, "coverage", shape, sizes), truth(shape, len(sizes))
    hits = []
    for trial in range(trials):
        settings = StatisticsSettings(n_resamples=RESAMPLES, seed=trial, interval=interval)
        found = aggregates(draw("a", tasks_of(shape, len(sizes)), sizes, rng), settings)
        hits.append({name: covers(*each, target[name]) for name, each in found.items()})
    return pd.DataFrame(hits).mean().to_dict()


def profile_coverage(shape: str, n: int, trials: int) -> float:
    rng, target, hits = stream(0, "profile", shape, n), truth(shape, 5), 0
    for trial in range(trials):
        settings = StatisticsSettings(n_resamples=RESAMPLES, seed=trial)
        sample = draw("a", tasks_of(shape, 5), [n] * 5, rng)
        band = profile(sample, np.array([target["threshold"]]), settings)
        hits += covers(*band[:, 0], target["profile"])
    return hits / trials


def improvement_coverage(shape: str, n: int, trials: int) -> float:
    """For two agents of one shape, half an sd apart."""
    rng, gap, hits = stream(0, "improvement", shape, n), SDS[shape] / 2, 0
    target = np.mean(SHAPES[shape](rng, 10**6) + gap > SHAPES[shape](rng, 10**6))
    tasks = {"a": lambda rng, n: SHAPES[shape](rng, n) + gap, "b": SHAPES[shape]}
    for trial in range(trials):
        settings = StatisticsSettings(n_resamples=RESAMPLES, seed=trial)
        samples = {agent: draw(agent, [task], [n], rng) for agent, task in tasks.items()}
        hits += covers(*improvements(samples, [("a", "b")], 1, settings)["a", "b"], target)
    return hits / trials


def curve_coverage(shape: str, n: int, trials: int) -> float:
    """Each point of one long curve is an independent trial."""
    runs, steps = np.divmod(np.arange(n * trials), trials)
    returns = SHAPES[shape](stream(0, "curve", shape, n), n * trials)
    table = pd.DataFrame({"agent": "a", "run": runs, "step": steps, "return": returns})
    bands, target = sample_efficiency(table, points=trials), truth(shape, 1)["mean"]
    return float(((bands["low"] <= target) & (target <= bands["high"])).mean())


def winners(agents: Sequence[Sequence[Shape]], n: int, test: str, trials: int) -> float:
    """The share of trials in which Holm's procedure over all pairs names any winner."""
    rng, found = stream(0, "winners", len(agents), n), 0
    settings = StatisticsSettings(test=test, n_resamples=RESAMPLES)
    for _ in range(trials):
        samples = [draw(str(i), tasks, [n] * len(tasks), rng) for i, tasks in enumerate(agents)]
        found += holm([p_value(a, b, settings) for a, b in combinations(samples, 2)]).min() <= ALPHA
    return found / trials


def sequential_winners(agents: Sequence[Sequence[Shape]], trials: int) -> tuple[float, float]:
    """The share of trials with any winner under `n_fit: auto`, and the mean runs of an agent."""
    rng, found, runs = stream(0, "sequential", len(agents)), 0, []
    levels = [range(len(agents)), range(len(agents[0])), range(25)]
    table = pd.MultiIndex.from_product(levels, names=["agent", "env", "run"]).to_frame(index=False)
    for trial in range(trials):
        table["score"] = np.concatenate([task(rng, 25) for tasks in agents for task in tasks])
        settings = StatisticsSettings(n_resamples=RESAMPLES + 1, seed=trial)
        state = decide_sequentially(table, settings, normalised=True)
        found += any(each.verdict != "undecided" for each in state.decisions.values())
        runs += state.runs_needed.values()
    return found / trials, float(np.mean(runs))


def first_winners(n_agents: int, trials: int) -> float:
    """As `sequential_winners` for identical normal agents, but quick enough for many trials."""
    rng, found = stream(0, "first winners", n_agents), 0
    names = [str(agent) for agent in range(n_agents)]
    couples = list(combinations(names, 2))
    for trial in range(trials):
        paths = Relabellings(StatisticsSettings(n_resamples=RESAMPLES + 1, seed=trial))
        for look in range(1, 6):
            paths.add(look, {name: normal(rng, 5) for name in names})
            if paths.decide(look, couples):
                found += 1
                break
    return found / trials


def series(shares: Iterable[float], digits: int = 0) -> str:
    return "/".join(f"{100 * share:.{digits}f}" for share in shares)


def print_header(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    print_row(*columns)
    print("|---" * len(columns) + "|")


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_coverage(trials: int) -> None:
    title = f"Coverage at n = 3/5/10/20; {trials} trials"
    print_header(title, "Interval", *SHAPES)

    def row(label: str, cell: Callable[[str, int], float]) -> None:
        print_row(label, *(series(cell(shape, n) for n in COVERAGE_RUNS) for shape in SHAPES))

    def aggregate(name: str, extra: Sequence[int], interval: str, shape: str, n: int) -> float:
        sizes = tuple(n * times for times in extra)
        return coverage(shape, sizes, interval, trials)[name]

    one, five, unequal = [1], [1] * 5, [3, 1, 2, 1, 1]
    for label, name, extra, interval in [
        ("mean", "mean", one, "expanded"),
        ("IQM", "iqm", one, "expanded"),
        ("median", "median", one, "expanded"),
        ("5 tasks, mean", "mean", five, "expanded"),
        ("5 tasks, IQM", "iqm", five, "expanded"),
        ("5 tasks, median", "median", five, "expanded"),
        ("5 tasks, optimality gap", "optimality_gap", five, "expanded"),
        ("5 tasks, unequal n, mean", "mean", unequal, "expanded"),
        ("5 tasks, unequal n, IQM", "iqm", unequal, "expanded"),
        ("5 tasks, mean, `percentile`", "mean", five, "percentile"),
        ("5 tasks, IQM, `percentile`", "iqm", five, "percentile"),
    ]:
        row(label, partial(aggregate, name, extra, interval))
    row("5 tasks, profile band", partial(profile_coverage, trials=trials))
    row("probability of improvement", partial(improvement_coverage, trials=trials))
    row("curve band", partial(curve_coverage, trials=trials))


def print_fixed(trials: int) -> list[tuple[float, int]]:
    """Returns the false-winner rates of identical agents, each with its number of trials."""
    title = f"Any winner at n = 5/10/20; {2 * trials} trials with two agents on one task"
    print_header(f"{title}, else {trials}", "Agents", *TESTS)
    rates = []

    def row(label: str, agents: Sequence[Sequence[Shape]], identical: bool = False) -> None:
        count = trials * (2 if len(agents) * len(agents[0]) == 2 else 1)
        cells = [[winners(agents, n, test, count) for n in VERDICT_RUNS] for test in TESTS]
        print_row(label, *(series(cell, 1) for cell in cells))
        rates.extend((rate, count) for cell in cells for rate in cell if identical)

    for copies, count, label in [(2, 1, ""), (4, 1, ""), (2, 5, ", 5 tasks")]:
        for shape in SHAPES:
            row(f"{copies} identical, {shape}{label}", [tasks_of(shape, count)] * copies, True)
    for label, shapes in EQUAL_MEANS.items():
        row(f"equal means, {label}", [[shape] for shape in shapes])
    row("power: normal, 1 sd apart", [[shape] for shape in ONE_SD_APART])
    return rates


def print_auto(trials: int) -> list[tuple[float, int]]:
    print_header(f"Any winner with `n_fit: auto`; {trials} trials", "Agents", *SHAPES)
    rates = []
    for copies, count, label in [(2, 1, ""), (4, 1, ""), (2, 5, ", 5 tasks")]:
        cells = [sequential_winners([tasks_of(s, count)] * copies, trials)[0] for s in SHAPES]
        print_row(f"{copies} identical{label}", *(series([cell], 1) for cell in cells))
        rates += [(cell, trials) for cell in cells]
    print_header(f"Identical normal agents; {20 * trials} trials", *map(str, CROWDS))
    cells = [first_winners(n_agents, 20 * trials) for n_agents in CROWDS]
    print_row(*(series([cell], 1) for cell in cells))
    rates += [(cell, 20 * trials) for cell in cells]
    print_header("Agents that differ, with `n_fit: auto`", "Agents", "Any winner", "Mean runs")
    others = {f"equal means, {label}": shapes for label, shapes in EQUAL_MEANS.items()}
    others["power: normal, 1 sd apart"] = ONE_SD_APART
    others["power: normal, one of three 1 sd ahead"] = [normal, *ONE_SD_APART]
    for label, shapes in others.items():
        rate, runs = sequential_winners([[shape] for shape in shapes], trials)
        print_row(label, series([rate], 1), f"{runs:.1f}")
    return rates


def main() -> int:
    from benchmarks.threats import print_threats

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="few trials, to check that it runs")
    parser.add_argument("--only-threats", action="store_true", help="print the last table alone")
    arguments = parser.parse_args()
    trials, rates = 20 if arguments.quick else 1_000, []
    if not arguments.only_threats:
        print_coverage(trials)
        rates += [*print_fixed(trials), *print_auto(trials)]
    rates += print_threats(2 * trials)
    misses = [rate for rate, n in rates if rate > ALPHA + 3 * math.sqrt(ALPHA * (1 - ALPHA) / n)]
    print(
        f"\nIdentical agents: {len(misses)} of {len(rates)} cells exceed 5% beyond simulation "
        f"error; the mean is {np.mean([rate for rate, _ in rates]):.1%} and the highest "
        f"{max(rates)[0]:.1%}."
    )
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
