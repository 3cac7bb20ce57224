"""A command's request, once it has been read and validated in full, cut down to a moment's work."""

from dataclasses import replace

from rlverdict.agents.budget import Budget
from rlverdict.config.models import Experiment

_MOST = {"steps": 64, "episodes": 2}


def shrunk(request):
    experiment = request.subject
    if not isinstance(experiment, Experiment):
        return request
    agents = {
        name: _changed(
            agent,
            budget=_small(agent.budget),
            grid={key: values[:1] for key, values in agent.grid.items()},
            n_actors=None,
        )
        for name, agent in experiment.agents.items()
    }
    has_script = any(agent.command for agent in agents.values())
    small = _changed(
        experiment,
        envs={
            name: _changed(task, budget=_small(task.budget))
            for name, task in experiment.envs.items()
        },
        agents=agents,
        budget=Budget(steps=1024) if has_script else _small(experiment.budget),
        n_fit=2,
        n_sim=1,
        n_actors=0,
        eval_every=None if experiment.offpolicy else 32,
        eval_horizon=experiment.eval_horizon and min(experiment.eval_horizon, 10),
        n_sim_curve=1,
        tuning=_changed(experiment.tuning, n_trials=1, n_fit=1, n_sim=1, n_confirm=0, searches=1),
        offpolicy=_changed(experiment.offpolicy, n_excursions=2, excursion_spacing=2),
        statistics=_changed(experiment.statistics, n_resamples=100, curve_resamples=100),
    )
    rescoring = _changed(request.rescoring, at=request.rescoring.at and 32)
    return replace(request, subject=small, rescoring=rescoring)


def _small(budget):
    return budget and Budget(**{budget.unit: min(budget.amount, _MOST[budget.unit])})


def _changed(model, **values):
    return model and model.model_copy(update=values)
