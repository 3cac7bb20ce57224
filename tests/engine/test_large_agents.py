"""An agent with a large buffer takes a few times its size on disk, and scores as a small one."""

import pytest

from rlverdict.engine.fitted import load_agent

SIZE = 2_400_000
HOARDER = """
import collections

class Memory:
    def __init__(self):
        self.rows, self.table = np.zeros(300_000), np.zeros(2)

class Hoarder(Agent):
    def __init__(self, env, **kwargs):
        super().__init__(env, **kwargs)
        self.memory, self.planner = Memory(), Planning(self)

    def act(self, observation, h):
        return int(self.rng.integers(2))

    def learn(self, step):
        self.memory.rows += 1
        self.memory.table[step.action] += step.reward

    def policy(self, observation, h=0):
        return int({choice})

class Planning:
    def __init__(self, agent):
        self.agent = agent

    @property
    def parity(self):
        return parity_of(self.agent.memory)

RULES = {{"parity": lambda agent: agent.memory.rows[0] % 3 == 0}}

def parity_of(memory):
    return memory.rows[0] % 3 == 0
"""


def use(study, choice):
    with (study.folder / "toys.py").open("a") as file:
        file.write(HOARDER.format(choice=choice))
    study.use("Hoarder", eval_every=25, checkpoint={"every_steps": 40})


@pytest.mark.parametrize("choice", ["observation % 2", "self.memory.table.argmax()"])
def test_a_buffer_that_the_policy_never_reads_is_stored_only_in_checkpoints(
    study, choice, monkeypatch
):
    use(study, choice)
    done = study.run()
    assert sum(path.stat().st_size for path in study.files("*.*")) < 2.2 * SIZE
    assert load_agent(done.stored.path).memory.rows[0] == 300
    monkeypatch.setattr("rlverdict.store.trimming.LARGE_BYTES", 10 * SIZE)
    done.assert_same(study.run("whole"))


@pytest.mark.parametrize(
    "choice",
    [
        "self.memory.rows[0] % 3 == 0",
        "self.planner.parity",
        "RULES['PARITY'.lower()](self)",
        "getattr(self.memory, 'ro' + 'wS'.lower(), [1])[0] % 3 == 0",
    ],
)
def test_a_buffer_that_the_policy_can_reach_is_kept(study, choice):
    use(study, choice)
    done = study.run()
    assert not any(policy.is_trimmed for policy in done.stored.manifest.policies)
    curve = {policy.spent: policy.lengths[0] for policy in done.outcomes[0].scores.policies}
    assert curve == {spent: 4 if spent % 3 == 0 else 9 for spent in range(25, 301, 25)}
