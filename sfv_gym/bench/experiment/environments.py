"""Finding an environment and its wrappers by name, and building them."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from sfv_gym.bench.experiment.labels import short_name, with_options
from sfv_gym.bench.experiment.sweeps import Table, as_list
from sfv_gym.core.description import Arguments
from sfv_gym.core.discovery import find_module
from sfv_gym.core.validation import one_of

_CONTRACT = ("problem", "horizon", "evaluate", "describe")


@dataclass(frozen=True)
class Environment:
    """A registered environment, and the wrappers around it, innermost first, with their options."""

    spec: EnvSpec
    wrappers: tuple[tuple[Callable[..., gym.Env[Any, Any]], Table], ...]

    @classmethod
    def find(cls, name: str, wrappers: Any = ()) -> Environment:
        """`name` is a registered id, after the `module:` or `file.py:` that registers it."""
        place, _, env_id = str(name).rpartition(":")
        if place:
            module = vars(find_module(place))
            # A file runs only once, and another may have registered the same id since.
            if env_id in gym.registry:
                gym.registry[env_id] = module.setdefault(f"spec of {env_id}", gym.registry[env_id])
        ours_first = sorted(gym.registry, key=_is_gymnasium_s)
        spec = gym.registry[one_of("environment", env_id, ours_first)]
        own = [{"wrapper": w.entry_point, **(w.kwargs or {})} for w in spec.additional_wrappers]
        creator: Any = spec.entry_point
        creator = load_env_creator(creator) if isinstance(creator, str) else creator
        bare = dataclasses.replace(
            spec,
            entry_point=creator,
            vector_entry_point=None,
            additional_wrappers=(),
            disable_env_checker=True,
        )
        return cls(bare, tuple(map(_wrapper, [*own, *as_list(wrappers)])))

    @cached_property
    def arguments(self) -> Arguments:
        """Those that it declares and those that a subclass or a function adds."""
        creator: Any = self.spec.entry_point
        parameters = inspect.signature(creator).parameters.values()
        names = [one.name for one in parameters if one.kind is not one.VAR_KEYWORD]
        passes_on = len(names) < len(parameters)
        if hasattr(creator, "arguments"):
            declared = creator.arguments
        else:
            declared = getattr(self.make({}).unwrapped, "arguments", None) if passes_on else None
        declared = declared or Arguments(())
        return dataclasses.replace(declared, names=[*(declared.names if passes_on else ()), *names])

    def make(self, arguments: Table) -> Any:
        """The environment inside its wrappers, provided that they keep the problem's contract."""
        try:
            env = gym.make(self.spec, **arguments)
            for wrapper, options in self.wrappers:
                env = wrapper(env, **options)
        except (TypeError, AssertionError, gym.error.Error) as error:
            raise ValueError(f"{self.spec.id} or a wrapper cannot be built: {error}") from error
        base = getattr(env, "unwrapped", None)
        if base is None:
            raise ValueError(f"A wrapper must return the wrapped environment, got {env!r}")
        if missing := [name for name in _CONTRACT if not hasattr(base, name)]:
            raise ValueError(
                f"{self.spec.id} cannot be benchmarked: it has no {', '.join(missing)}. "
                "Subclass or wrap one of sfv-gym's environments"
            )
        if env.action_space != base.action_space or (
            env.observation_space.shape != base.observation_space.shape
        ):
            raise ValueError(
                f"The wrappers of {self.spec.id} change its actions or the shape of its "
                "observations, so agents that are built for its problem cannot run in it"
            )
        return env

    def wrapper_names(self) -> str:
        return " + ".join(with_options(short_name(one), options) for one, options in self.wrappers)


def _wrapper(entry: Any) -> tuple[Callable[..., gym.Env[Any, Any]], Table]:
    options = dict(entry) if isinstance(entry, Mapping) else {"wrapper": entry}
    wrapper = options.pop("wrapper", None)
    if isinstance(wrapper, str):
        place, _, name = wrapper.rpartition(":")
        module = find_module(place or "gymnasium.wrappers")
        wrapper = getattr(module, one_of("wrapper", name, [x for x in dir(module) if x[0] != "_"]))
    if not callable(wrapper):
        raise ValueError(
            'A wrapper is a name, a class, or a table such as { wrapper = "ClipReward", '
            f"max_reward = 1 }}, got {entry!r}"
        )
    return wrapper, options


def _is_gymnasium_s(env_id: str) -> bool:
    creator = gym.registry[env_id].entry_point
    return str(getattr(creator, "__module__", creator)).startswith("gymnasium.")
