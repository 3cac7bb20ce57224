"""On a GPU, a run repeats and resumes. Without one, these are skipped."""

import cloudpickle
import pytest
import torch

from rlverdict.agents import Agent, DQNAgent, Limit, PPOAgent, PQNAgent, SACAgent, TD3Agent
from rlverdict.common.randomness import borrowed_globals, global_state, set_global_state
from tests.agents.deep.small_agents import make

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
DEVICE = "cuda"


class Drawing(Agent):
    """Acts by the GPU's global generator, as users' agents and Stable-Baselines3 do."""

    def act(self, observation, h):
        return torch.randn(1, device=DEVICE).clamp(-2, 2).numpy(force=True)


@pytest.mark.parametrize("agent_class", [Drawing, PPOAgent, DQNAgent, PQNAgent, SACAgent, TD3Agent])
def test_a_run_repeats_and_resumes(agent_class):
    def outcome(seed, pause=None):
        with borrowed_globals(seed):
            if agent_class is Drawing:
                agent = Drawing("Pendulum-v1", seed=0, budget={"steps": 48}, horizon=8)
            else:
                env = "CartPole-v1" if agent_class in (DQNAgent, PQNAgent) else "Pendulum-v1"
                agent = make(agent_class, env, seed=seed, horizon=8, device=DEVICE)
            if pause:
                agent.advance(Limit(steps=pause))
                checkpoint = cloudpickle.dumps((agent, global_state()))
                torch.randn(9, device=DEVICE)
                agent, generators = cloudpickle.loads(checkpoint)
                set_global_state(generators)
            agent.fit()
        policy = {name: array.tolist() for name, array in (agent.export_policy() or {}).items()}
        return list(agent.history.returns), policy

    assert outcome(1) == outcome(1) == outcome(1, pause=21) != outcome(2)
