from itertools import islice

import numpy as np

from rlverdict.offpolicy.experience import behaviour_policy, experience_type, stream


def recorded(env, steps, policy=None, seed=0):
    rows = stream(env, policy or behaviour_policy(None, env), seed)
    return np.array(list(islice(rows, steps)), experience_type(env))


def towards_the_goal(state):
    """On PuddleWorld: it depends on the state, and ends an episode every 40 steps or so."""
    return [0.2, 0.1, 0.6, 0.1] if state[0] < state[1] else [0.6, 0.1, 0.2, 0.1]
