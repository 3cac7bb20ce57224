"""How `release_1.tar.xz` was written. It needs commit 600b50d first on PYTHONPATH, and Python 3.11.

The archive stands for what users hold, so never write it again with later code.
"""

import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

PROJECT = Path("/tmp/release_1/project")

WORK = """
import json
import os
import signal
from pathlib import Path

import gymnasium as gym

from my_agent import MyAgent

STARTS = []


class Lever(gym.Env):
    observation_space = gym.spaces.Discrete(1)

    def __init__(self, names=None):
        self.action_space = gym.spaces.Discrete(2)
        self.rewards = json.loads(Path("rewards.json").read_text())

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, self.rewards[action] + self.np_random.random(), True, False, {}


class Interrupted(MyAgent):
    def advance(self, limit):
        STARTS.append(self.history.steps)
        super().advance(limit)

    def learn(self, t):
        super().learn(t)
        if self.history.steps == 130 and Path("interrupt").exists():
            signal.raise_signal(signal.SIGINT)


class Late(MyAgent):
    def learn(self, t):
        if self.history.steps == 50:
            self.step_size = float(Path("rate.txt").read_text())
            self.gamma = float(os.environ.get("LATE_GAMMA", 0.9))
        super().learn(t)
"""
LEVER = "train_env: {constructor: work.Lever, params: {names: {left: 0, right: 1}}}\nhorizon: 1\n"
CHAIN = "train_env: {id: rlverdict/Chain-v0, params: {max_episode_steps: 10}}\n"
SMALL = "n_fit: 1\nn_sim: 2\nn_sim_curve: 1\neval_every: 128\nbudget: {steps: 256}\n"
EXPERIMENTS = {
    "own": SMALL + LEVER + "agents: {own: my_agent.MyAgent, late: work.Late}",
    "tabular": SMALL
    + CHAIN
    + """horizon: 10
agents:
  random: {}
  value_iteration: {}
  q_learning: {}
  mbqvi: {}
  ucbvi: {}
  optql: {}
  lsvi_ucb: {init_kwargs: {feature_map_fn: rlverdict.agents.linear.features.OneHotFeatures}}
  ace: {init_kwargs: {alpha_a: 0.1, alpha_w: 0.1, lambda_c: 0.5, eta: 1}}
""",
    "metric": SMALL
    + "train_env: rlverdict/MountainCar-v0\nhorizon: 10\n"
    + "agents: [rs_ucbvi, rs_kernel_ucbvi, adaptive_ql]",
    "deep": SMALL
    + """train_env: CartPole-v1
agents:
  ppo: {init_kwargs: {n_steps: 32, batch_size: 32}}
  a2c: {}
  dqn: {init_kwargs: {learning_starts: 64}}
  sb3: {agent_class: stable_baselines3.A2C, init_kwargs: {policy_kwargs: {net_arch: [8]}}}
""",
    "continuous": SMALL
    + "train_env: Pendulum-v1\neval_horizon: 10\n"
    + "agents: {sac: {init_kwargs: {learning_starts: 240, policy_net_kwargs: &small"
    + " {hidden_sizes: [8]}, q_net_kwargs: *small}}}",
    "interrupted": SMALL.replace("256", "600") + LEVER + "agents: {cut: work.Interrupted}",
    "tuned": SMALL
    + LEVER
    + "tuning: {n_trials: 4, n_fit: 1, n_sim: 2, n_confirm: 1, n_finalists: 2}\n"
    + "agents: {tuned: {agent_class: my_agent.MyAgent, search: {epsilon: {low: 0.1, high: 0.9}}}}",
    "auto": SMALL.replace("n_fit: 1", "n_fit: auto")
    + LEVER
    + "statistics: {looks: 2}\nagents: {first: my_agent.MyAgent, second: random}",
    "recorded": "n_fit: 2\nbudget: {steps: 200}\neval_every: 100\nn_sim: 2\n"
    + "train_env: rlverdict/Counterexample-v0\n"
    + "offpolicy: {behaviour: [0.25, 0.75], n_excursions: 5, excursion_spacing: 2}\n"
    + "agents: {ace: {init_kwargs: {alpha_a: 0.1, critic: exact}, grid: {eta: [0, 1]}}}",
}
MID_FIT = """
from my_agent import MyAgent
from rlverdict import AgentStats
from rlverdict.envs import Chain

stats = AgentStats(
    MyAgent, Chain(), init_kwargs={"n_episodes": 40, "horizon": 10}, n_fit=2, n_jobs=1, seed=3
)
stats.partial_fit(0.5)
stats.save("mid_fit")
"""
FINISH = """
import json
from rlverdict import AgentStats

stats = AgentStats.load("mid_fit")
stats.partial_fit(0.5)
print(json.dumps([rewards.tolist() for rewards in stats.fit_statistics["episode_rewards"]]))
"""


def python(folder, *arguments, status=0):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def run(folder, params, status=0):
    python(folder, "-m", "rlverdict", "run", "--params", params, status=status)


def script(folder, text):
    return python(folder, "-c", f"import sys; sys.path.insert(0, 'src')\n{text}")


def main():
    shutil.rmtree(PROJECT.parent, ignore_errors=True)
    python("/", "-m", "rlverdict", "new", str(PROJECT))
    (PROJECT / "src/work.py").write_text(WORK)
    (PROJECT / "rewards.json").write_text("[0, 1]")
    (PROJECT / "rate.txt").write_text("0.2")
    for name, text in EXPERIMENTS.items():
        (PROJECT / f"conf/base/experiments/{name}.yml").write_text(text + "\n")
    quietly = "launcher=sequential,tracking=false"
    run(PROJECT, "experiment=example,n_fit=5")
    for name in EXPERIMENTS.keys() - {"interrupted"}:
        run(PROJECT, f"experiment={name},{quietly}")
    (PROJECT / "interrupt").touch()
    run(PROJECT, f"experiment=interrupted,{quietly}", status=130)
    (PROJECT / "interrupt").unlink()
    script(PROJECT, MID_FIT)

    # What release 1 itself makes of the unfinished work, in a copy.
    copy = shutil.copytree(PROJECT, PROJECT.with_name("copy"))
    run(copy, f"experiment=interrupted,{quietly}")
    run(copy, f"experiment=tuned,tuning.n_trials=8,{quietly}")
    for name in ("interrupted", "tuned"):
        shutil.copy(copy / f"data/08_reporting/{name}/scores.csv", PROJECT / f"{name}_scores.csv")
    shutil.copy(copy / "data/05_model_input/tuned/tuned/tuned.json", PROJECT / "tuned_8.json")
    (PROJECT / "mid_fit.json").write_text(json.dumps(json.loads(script(copy, FINISH))))

    def without_bulk(entry):
        """Pages and figures are drawn again from the tables, and would be most of the archive."""
        is_bulk = {"report.html", "figures", "__pycache__", ".viz"} & set(entry.name.split("/"))
        return None if is_bulk else entry

    with tarfile.open(Path(__file__).with_name("release_1.tar.xz"), "w:xz") as archive:
        archive.add(PROJECT, "project", filter=without_bulk)


if __name__ == "__main__":
    main()
