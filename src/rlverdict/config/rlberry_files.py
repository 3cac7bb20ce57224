"""rlberry's keys and arguments in our words, so that its YAML files run as they are."""

from rlverdict.common.errors import Key, SettingError, under_key
from rlverdict.config.built_ins import built_in_name
from rlverdict.config.document import Section
from rlverdict.config.rlberry_names import is_rlberrys, our_name

# They change nothing that is learnt.
_IGNORED_ARGUMENTS = ("verbose", "copy_env", "reseed_env")
_RENAMED_ARGUMENTS = {
    "q_learning": {"alpha": "learning_rate", "exploration_rate": "epsilon"},
    "ppo": {"optimizer_type": "optimizer", "normalize_advantages": "normalize_advantage"},
    "a2c": {"optimizer_type": "optimizer"},
}
_EVALUATION_KEYS = {"eval_horizon": "eval_horizon", "n_simulations": "n_sim"}


def translate(document: Section) -> None:
    """Changes `document` in place, and is safe to repeat."""
    if "n_episodes" in document:
        origin = document.origins["n_episodes"]
        if "budget" in document and document.origins["budget"].file == origin.file:
            raise SettingError(("n_episodes",), "give either this or `budget`; remove one.")
        document.put("budget", Section.at(origin, episodes=document.pop("n_episodes")), origin)
    agents = document.child("agents").children()
    for owner in (document, *agents.values()):
        for key in ("train_env", "eval_env"):
            _translate_gym_make(owner.child(key))
    for env in document.child("envs").children().values():
        _translate_gym_make(env)
    theirs = {name: a for name, a in agents.items() if is_rlberrys(a.get("agent_class"))}
    for name, agent in theirs.items():
        with under_key("agents", name, "agent_class"):
            agent["agent_class"] = our_name(agent["agent_class"])
        _translate_arguments(agent.child("init_kwargs"), built_in_name(agent["agent_class"]))
    if theirs and len(theirs) == len(agents):
        _translate_arguments(document.child("global_init_kwargs"), None)
    _translate_evaluation(document, agents)


def _translate_arguments(arguments: Section, agent: str | None) -> None:
    for ignored in _IGNORED_ARGUMENTS:
        arguments.pop(ignored, None)
    if arguments.get("exploration_type") == "epsilon":
        del arguments["exploration_type"]
    for theirs, ours in _RENAMED_ARGUMENTS.get(agent or "", {}).items():
        if theirs in arguments and ours not in arguments:
            arguments.put(ours, arguments.pop(theirs), arguments.origins[theirs])


def _translate_gym_make(env: Section) -> None:
    """As an `id`, so that its arguments are checked like any other's."""
    constructor, params = env.get("constructor"), env.child("params")
    key = next((key for key in ("id", "env_name") if key in params), None)
    if key and is_rlberrys(constructor) and str(constructor).endswith(".gym_make"):
        del env["constructor"]
        params.pop("wrap_spaces", None)
        module, name = params.pop("module_import", None), params.pop(key)
        env.put("id", f"{module}:{name}" if module else name, params.origins[key])


def _translate_evaluation(document: Section, agents: dict[str, Section]) -> None:
    """rlberry lets each agent be evaluated in its own way; here scores must be comparable."""
    shared = document.child("global_eval_kwargs")
    blocks: dict[Key, Section] = {("global_eval_kwargs",): shared}
    for name, agent in agents.items():
        blocks["agents", name, "eval_kwargs"] = agent.child("eval_kwargs")
    chosen = Section()
    for place, block in blocks.items():
        for theirs, value in block.items():
            if (theirs, value) == ("gamma", 1) or (theirs in shared and block is not shared):
                continue
            if theirs not in _EVALUATION_KEYS:
                problem = "only eval_horizon and n_simulations apply; scores are undiscounted."
                raise SettingError((*place, theirs), f"{problem} Remove it.")
            ours = _EVALUATION_KEYS[theirs]
            if chosen.get(ours, document.get(ours, value)) != value:
                problem = f"all agents are evaluated alike; set {ours} once, for the experiment."
                raise SettingError((*place, theirs), problem)
            chosen.put(ours, value, block.origins[theirs])
    for ours, value in chosen.items():
        document.put(ours, value, chosen.origins[ours])
    document.pop("global_eval_kwargs", None)
    for agent in agents.values():
        agent.pop("eval_kwargs", None)
