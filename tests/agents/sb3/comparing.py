import cloudpickle
import torch

from rlverdict.agents.budget import Limit

SEED = 7


def same_weights(model, other):
    ours, theirs = model.policy.state_dict(), other.policy.state_dict()
    return ours.keys() == theirs.keys() and all(torch.equal(ours[k], theirs[k]) for k in ours)


def train_in_slices(agent, pauses, **arguments):
    """At each pause the policy is stored, and training goes on from a pickle."""
    for steps in pauses:
        agent.advance(Limit(steps=steps), **arguments)
        agent.export_archive()
        agent = cloudpickle.loads(cloudpickle.dumps(agent))
    return agent
