"""The statistics of 57 tasks, 6 agents and 100 runs, which should take under a minute.

Run `python -m benchmarks.statistics_speed`. It gives CPU time with one thread, for the default
settings and then with every section in use.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from rlverdict.stats import StatisticsSettings, analyse

TASKS, RUNS, EVALUATIONS = 57, 100, 10
AGENTS = [f"ppo[gamma={gamma}, k={k}]" for gamma, k in product((0.9, 0.99), (1, 2, 4))]
MOST_SECONDS = 60

EVERYTHING = {
    "bounds": [0, 1],
    "min_gap": 0.05,
    "tail_share": 0.25,
    "metrics": {
        "speed": {"steps_to": 0.4, "hold": 2},
        "success": {"info": "is_success", "bounds": [0, 1]},
    },
    "reported": [{"agent": AGENTS[0], "env": "0", "mean": 0.5, "sd": 0.2, "n": 5, "margin": 0.1}],
}


def analyses(n_tasks: int) -> Iterator[tuple[str, Callable[[], object]]]:
    rng, levels = np.random.default_rng(0), [AGENTS, list(map(str, range(n_tasks))), range(RUNS)]
    scores = pd.MultiIndex.from_product(levels, names=["agent", "env", "run"]).to_frame(index=False)
    scores["score"] = rng.beta(2, 2, len(scores))
    curves = scores.merge(pd.DataFrame({"step": range(1, EVALUATIONS + 1)}), how="cross")
    curves["return"] = curves["score"] * curves["step"] / EVALUATIONS
    curves["is_success"] = rng.binomial(20, curves["return"]) / 20
    for label, values in ("default settings", {}), ("every section, two metrics", EVERYTHING):
        settings = StatisticsSettings.parse(values)
        yield label, partial(analyse, scores, settings, normalised=True, evaluations=curves)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="two tasks, to check that it runs")
    slowest = 0.0
    with threadpool_limits(1):
        for label, work in analyses(2 if parser.parse_args().quick else TASKS):
            started = time.process_time()
            work()
            slowest = max(slowest, seconds := time.process_time() - started)
            print(f"{label}: {seconds:.1f} s", flush=True)
    return int(slowest > MOST_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
