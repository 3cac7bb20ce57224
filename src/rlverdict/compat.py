"""The names that modules and classes had in release 1, which stored pickles still use.

Pickles nest, and users load their own, so the old modules are served to every import.
"""

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MODULES = {
    "agents.code_cache": "jit.code_cache",
    "agents.compiled": "jit.compiled",
    "agents.deep.fused": "fast.fused",
    "agents.deep.fused.choice": "agents.backend",
    "agents.deep.fused.dqn_stretch": "fast.fused.dqn_loop",
    "agents.deep.fused.kernel": "jit.kernel",
    "agents.deep.fused.stretch": "fast.fused.actor_rollout",
    "agents.deep.twins": "fast.envs",
    "agents.deep.twins.standing_in": "fast.envs.compiled_envs",
    "agents.distant_env": "fast.distant_env",
    "agents.handover": "fast.handover",
    "agents.instructions": "jit.instructions",
    "agents.table_loop": "fast.table_loop",
    "experiment": "engine",
    "experiment.cells": "engine.groups",
    "experiment.engine": "engine.scheduler",
    "experiment.facts": "results.metadata",
    "experiment.launchers.cluster": "engine.launchers.dask",
    "experiment.launchers.cluster.mailbox": "engine.launchers.dask.message_queue",
    "experiment.options": "config.options",
    "experiment.provenance": "results.provenance",
    "experiment.recording": "engine.metadata",
    "experiment.result": "results.tables",
    "experiment.result_folder": "results.folder",
    "experiment.running": "engine.jobs",
    "experiment.running.building": "engine.building",
    "experiment.running.journey": "engine.jobs.remote",
    "experiment.running.randomness": "common.randomness",
    "experiment.runs": "store.runs",
    "experiment.source": "config.source",
    "experiment.spec": "config",
    "experiment.spec.slips": "config.common_mistakes",
    "experiment.store": "store",
    "experiment.store.policies": "engine.policies",
    "experiment.user_code": "store.user_code",
    "hooks": "project.hooks",
    "offpolicy.journey": "offpolicy.remote",
    "pipelines.choices": "project.selection",
    "pipelines.graph": "project.graph",
    "pipelines.invocation": "project.command",
    "pipelines.project": "project.context",
    "pipelines.request": "project.request",
    "tuning.study_facts": "tuning.study_metadata",
    "workflow": "pipelines",
    "workflow.comparison": "pipelines.training.planner",
    "workflow.figures": "report.planned_figures",
    "workflow.forecast": "pipelines.check.forecast",
    "workflow.offpolicy": "offpolicy.results",
    "workflow.progress": "lifecycle.progress",
    "workflow.published": "pipelines.analysis.published",
    "workflow.rehearsal": "pipelines.check.dry_run",
    "workflow.results": "pipelines.evaluation.gathering",
    "workflow.videos": "pipelines.evaluation.videos",
}
"""A package's entry also holds for the modules in it that have none."""

NAMES = {
    "agents.deep.fused.collecting": {"Actor": "ActorKernel", "Columns": "RolloutColumns"},
    "agents.deep.fused.dqn_stretch": {"Stretch": "DQNLoop"},
    "agents.deep.fused.dqn_update": {"Rule": "DQNRule"},
    "agents.deep.fused.policy_gradient": {"Objective": "LossSettings"},
    "agents.deep.fused.stretch": {"Stretch": "ActorRollout"},
    "agents.deep.twins.standing_in": {"StandIn": "CompiledEnvs", "can_stand_in": "can_compile"},
    "agents.deep.twins.stepping": {"Twins": "EnvArrays"},
    "experiment.facts": {
        "AgentFacts": "AgentMetadata",
        "CellFacts": "GroupMetadata",
        "EnvFacts": "EnvMetadata",
        "Facts": "ResultMetadata",
        "TrialFacts": "TrialMetadata",
        "TuningFacts": "TuningMetadata",
    },
    "experiment.runs": {"Cell": "RunGroup", "Recipe": "AgentConfig"},
}
"""What was renamed, by its old module."""


def new_module(old: str) -> str | None:
    """Both names leave out `rlverdict.`."""
    package, _, last = old.rpartition(".")
    if old in MODULES or not package:
        return MODULES.get(old)
    moved = new_module(package)
    return moved and f"{moved}.{last}"


class _OldModules:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, old = name.partition(".")
        new = new_module(old) if package == "rlverdict" else None
        try:
            spec = new and importlib.util.find_spec(f"rlverdict.{new}")
        except ModuleNotFoundError:
            return None
        if not spec:
            return None
        is_package = spec.submodule_search_locations is not None
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix("rlverdict.")
        new, renamed = importlib.import_module(f"rlverdict.{new_module(old)}"), NAMES.get(old, {})

        def find(name: str) -> Any:
            if name.startswith("__"):
                raise AttributeError(name)
            return getattr(new, renamed.get(name, name))

        vars(module)["__getattr__"] = find


def install() -> None:
    sys.meta_path.append(_OldModules())
