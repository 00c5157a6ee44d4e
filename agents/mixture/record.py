"""A model as plain data. The posterior is not saved, but worked out again from the views' sums."""

from __future__ import annotations

from dataclasses import astuple

from agents.mixture.cards.effects import Posterior, Priors
from agents.mixture.cards.shrinkage import Prior
from agents.mixture.levels import Levels
from agents.mixture.model import Mixture, Part
from agents.mixture.rewards import FAMILIES
from agents.mixture.users.gate import Gate
from agents.mixture.users.scaling import Scaling
from agents.mixture.users.tastes import Tastes
from agents.mixture.users.vectors import GateInputs, UserModel
from sfv_gym.core.records import Record
from sfv_gym.stats.arrays import Floats


def model_record(model: Mixture) -> Record:
    return {
        "audience": astuple(model.audience),
        "family": [model.family.name, *astuple(model.family)],
        "parts": [_part_record(part) for part in model.parts],
        "points": model.points,
    }


def model_from(record: Record, features: Floats) -> Mixture:
    scaling, (own, columns), gate, tastes, stretch = record["audience"]
    inputs = GateInputs(Scaling(*own), columns)
    audience = UserModel(Scaling(*scaling), inputs, Gate(*gate), Tastes(*tastes), stretch)
    name, centre, scale = record["family"]
    parts = [_part_from(part, features) for part in record["parts"]]
    return Mixture(audience, FAMILIES[name](centre, scale), parts, record["points"])


def _part_record(part: Part) -> Record:
    return {
        "levels": astuple(part.levels),
        "grams": part.posterior.grams,
        "sums": part.sums,
        "priors": [astuple(part.posterior.priors), astuple(part.priors)],
        "noise": part.noise,
        "weight": part.weight,
    }


def _part_from(record: Record, features: Floats) -> Part:
    used, learned = (Priors(*(Prior(*x) for x in three)) for three in record["priors"])
    posterior, sums = Posterior(features, record["grams"], used), record["sums"]
    fitted = posterior, sums, posterior.appeal(sums), learned
    return Part(Levels(*record["levels"]), *fitted, record["noise"], record["weight"])
