"""Scripts and notebooks call Kedro's own session class rather than the project's."""

import pytest
from kedro.framework.session import KedroSession
from kedro.framework.startup import bootstrap_project

from rlverdict.common.errors import UserError
from tests.project import ROOT

EXPERIMENT = """
    n_fit: 2
    budget: {steps: 20}
    horizon: 5
    train_env: rlverdict/Chain-v0
    agents: {mine: {agent_class: moody.Moody}}
"""
AGENT = """
    import os
    from rlverdict.agents import RandomAgent

    class Moody(RandomAgent):
        def learn(self, transition):
            if os.environ.get("MOOD") == "interrupted":
                raise KeyboardInterrupt
            assert os.environ.get("MOOD") != "failing"
"""


def run(project, **params):
    bootstrap_project(ROOT)
    place = {"experiment": str(project.write(EXPERIMENT)), "output_dir": str(project.output_dir)}
    params = {**place, "launcher": "sequential", "tracking": False, **params}
    with KedroSession.create(ROOT, runtime_params=params) as session:
        session.run(pipeline_names=["compare"])
        return session.load_context().catalog


def test_a_run_follows_a_mistake_an_interrupt_and_a_failure(project, monkeypatch):
    project.write(AGENT, "moody.py")
    with pytest.raises(UserError, match=r"--params.*horizon"):
        run(project, agents={"mine": {"init_kwargs": {"horizn": 3}}})
    for mood, error in (("interrupted", KeyboardInterrupt), ("failing", UserError)):
        monkeypatch.setenv("MOOD", mood)
        with pytest.raises(error):
            run(project)
    monkeypatch.delenv("MOOD")
    assert run(project).load("scores")["status"].tolist() == ["ok", "ok"]
