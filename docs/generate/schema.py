"""experiment.schema.json: pydantic's schema of the models, widened to all that the loader reads.

It requires no key, since a parent file may supply any. Only `check` knows whether a file is whole.
"""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema

from docs.generate.fields import built_in_agents, description
from rlverdict.config.models import Experiment
from rlverdict.config.tuning import OTHER_METHOD_NAMES, Range

_TEXT = {"type": "string"}
_NUMBER_AS_TEXT = r"^\s*([-+−]?(\d[\d_]*\.?[\d_]*|\.\d[\d_]*)([eE][-+]?\d+)?\s?[kKM]?|-?\.?inf)\s*$"


def schema_text() -> str:
    """A line for each definition, which keeps the file short and its changes legible."""
    schema = experiment_schema()
    definitions = _lines(schema.pop("definitions"))
    return f'{{\n{_lines(schema)},\n"definitions": {{\n{definitions}\n}}}}\n'


def _lines(mapping: JsonSchemaValue) -> str:
    return ",\n".join(f'"{key}": {json.dumps(value)}' for key, value in mapping.items())


def experiment_schema() -> JsonSchemaValue:
    settings = {name: agent.Settings for name, agent in built_in_agents().items()}
    models = dict.fromkeys([Experiment, Range, *settings.values()])
    _, generated = models_json_schema(
        [(model, "validation") for model in models],
        ref_template="#/definitions/{model}",
        schema_generator=_AsPeopleType,
    )
    definitions = generated["$defs"]
    _add_built_in_settings(definitions, {name: model.__name__ for name, model in settings.items()})
    _add_keys_that_the_loader_consumes(definitions)
    _add_short_forms(definitions)
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "rlverdict experiment",
        **definitions.pop("Experiment"),
        "definitions": definitions,
    }


class _AsPeopleType(GenerateJsonSchema):
    """An editor reads `50_000`, `100k`, `yes` and `None` as text, where the loader does not."""

    def int_schema(self, schema: Any) -> JsonSchemaValue:
        number = super().int_schema(schema)
        return number | {"type": [number["type"], "string"], "pattern": _NUMBER_AS_TEXT}

    def float_schema(self, schema: Any) -> JsonSchemaValue:
        return super().float_schema(schema) | {
            "type": ["number", "string"],
            "pattern": _NUMBER_AS_TEXT,
        }

    def bool_schema(self, schema: Any) -> JsonSchemaValue:
        words = _in_any_case("true", "false", "yes", "no", "on", "off")
        return words | {"type": ["boolean", "string"]}

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        return {"type": ["string", "number", "boolean", "null"]}

    def literal_schema(self, schema: Any) -> JsonSchemaValue:
        choices = schema["expected"]
        others = [other for other, own in OTHER_METHOD_NAMES.items() if own in choices]
        return _either({"enum": choices}, _in_any_case(*choices, *others))

    def nullable_schema(self, schema: Any) -> JsonSchemaValue:
        return _either(self.generate_inner(schema["schema"]), {"enum": [None, "None"]})

    def tuple_schema(self, schema: Any) -> JsonSchemaValue:
        items = self.generate_inner(schema["items_schema"][0])
        return {"type": ["array", "string", "null"], "items": items, "pattern": r"^\(.*\)$"}

    def dict_schema(self, schema: Any) -> JsonSchemaValue:
        values = self.generate_inner(schema["values_schema"])
        return {"type": ["object", "null"], "additionalProperties": values}

    def callable_schema(self, schema: Any) -> JsonSchemaValue:
        return dict(_TEXT)

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        model, properties = schema["cls"], super().model_schema(schema)["properties"]
        for key, value in properties.items():
            if "$ref" in value:  # beside which draft 7 reads nothing
                value["allOf"] = [{"$ref": value.pop("$ref")}]
            value["description"] = description(model, key)
            value.pop("title", None)
        properties |= {other: properties[own] for other, own in model.other_spellings.items()}
        return {"type": ["object", "null"], "properties": properties, "additionalProperties": False}

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        default = schema.get("default")
        is_plain = isinstance(default, str | int | float) and default != float("inf")
        return self.generate_inner(schema["schema"]) | ({"default": default} if is_plain else {})


def _add_built_in_settings(definitions: JsonSchemaValue, settings: dict[str, str]) -> None:
    """A built-in is known by its `agent_class` or, where it has none, by its name."""
    agent, by_name = definitions["AgentSpec"], {}
    agent["allOf"] = []
    agent["properties"]["agent_class"]["examples"] = list(settings)
    for name, model in settings.items():
        keys = definitions[model]["properties"]
        keys |= {budget: {} for budget in ("n_episodes", "total_timesteps", "fit_budget")}
        varied = {"propertyNames": {"enum": list(keys)}}
        own = {"properties": {"init_kwargs": _ref(model), "search": varied, "grid": varied}}
        definitions[name] = own
        named = {"properties": {"agent_class": {"const": name}}, "required": ["agent_class"]}
        agent["allOf"].append({"if": named, "then": _ref(name)})
        has_class = _either(*({"required": [k]} for k in ("agent_class", "base_config", "command")))
        by_name[name] = _ref("AgentSpec", wrapped=True) | {"if": has_class, "else": _ref(name)}
    definitions["Experiment"]["properties"]["agents"]["properties"] = by_name


def _add_keys_that_the_loader_consumes(definitions: JsonSchemaValue) -> None:
    for name in ("Experiment", "AgentSpec", "EnvSpec", "TaskSpec"):
        parent = _TEXT | {"description": "A parent file, whose keys this one overrides."}
        definitions[name]["properties"]["base_config"] = parent
    rlberrys = {"description": "rlberry's spelling of `eval_horizon` and `n_sim`."}
    definitions["AgentSpec"]["properties"]["eval_kwargs"] = rlberrys
    experiment = definitions["Experiment"]
    experiment["properties"]["global_eval_kwargs"] = rlberrys
    experiment["properties"]["n_episodes"] = {"description": "The same as `budget: {episodes: N}`."}
    experiment["patternProperties"] = {r"^(_|x-|\.)": {}}


def _add_short_forms(definitions: JsonSchemaValue) -> None:
    for name in ("AgentSpec", "EnvSpec", "TaskSpec", "Component", "Source"):
        definitions[name]["type"].append("string")
    definitions["Component"] = _either(
        definitions["Component"], {"type": "object", "minProperties": 1, "maxProperties": 1}
    )
    space = {"anyOf": [{"type": "array", "minItems": 1}, _ref("Range")]}
    definitions["AgentSpec"]["properties"]["search"]["additionalProperties"] = space
    experiment = definitions["Experiment"]["properties"]
    for key in ("agents", "envs"):  # also a list of names, files and one-entry mappings
        entry = {k: experiment[key][k] for k in experiment[key] if k.endswith("roperties")}
        experiment[key] |= {"type": ["object", "array", "null"], "items": entry}
    for key in ("collectors", "callbacks", "published"):  # also one entry, without its list
        listed = experiment[key]
        alone = listed["items"] if key == "published" else {"type": ["object", "string"]}
        experiment[key] = _either(listed, alone) | {"description": listed["description"]}
    for model, key in (("OffPolicySpec", "objectives"), ("Source", "agents"), ("Source", "envs")):
        listed = definitions[model]["properties"][key]
        either = _either(listed, _TEXT) | {"description": listed["description"]}
        definitions[model]["properties"][key] = either
    for model in ("AgentSpec", "PerEnv"):
        command = definitions[model]["properties"]["command"]
        definitions[model]["properties"]["command"] = _either(command, _TEXT) | {
            "description": command["description"]
        }
    offpolicy = definitions["OffPolicySpec"]["properties"]
    offpolicy["objective"] = offpolicy["objectives"]


def _either(*choices: JsonSchemaValue) -> JsonSchemaValue:
    return {"anyOf": list(choices)}


def _ref(name: str, wrapped: bool = False) -> JsonSchemaValue:
    ref = {"$ref": f"#/definitions/{name}"}
    return {"allOf": [ref]} if wrapped else ref


def _in_any_case(*words: str) -> JsonSchemaValue:
    """The patterns of JSON Schema have no flag for it."""
    spelt = ("".join(f"[{c}{c.upper()}]" if c.isalpha() else c for c in word) for word in words)
    return _TEXT | {"pattern": f"^({'|'.join(spelt)})$"}
