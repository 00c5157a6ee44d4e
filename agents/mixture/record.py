"""A model as plain data. The posterior is not saved, but worked out again from its evidence."""

from __future__ import annotations

from agents.mixture.cards.effects import CardEvidence, Posterior, Priors
from agents.mixture.cards.shrinkage import Prior
from agents.mixture.levels import Levels
from agents.mixture.model import Mixture, Part
from agents.mixture.rewards import FAMILIES
from agents.mixture.segments.candidates import Gate
from agents.mixture.segments.net_gate import NetGate
from agents.mixture.segments.tree_gate import TreeGate
from sfv_gym.core.records import Record
from sfv_gym.stats.arrays import Floats
from sfv_gym.stats.trees.node import Node


def model_record(model: Mixture) -> Record:
    gate, family = model.gate, model.family
    if isinstance(gate, TreeGate):
        boundaries: Record = {"tree": [gate.tree.cuts(), gate.shares]}
    else:
        shape = [gate.n_segments, gate.hidden]
        boundaries = {"net": [gate.centre, gate.scale, *shape, gate.parameters, gate.gradual]}
    return boundaries | {
        "gradual": model.gradual,
        "family": [family.name, family.centre, family.scale],
        "unexplained": model.unexplained,
        "bounds": model.bounds,
        "parts": [_part_record(part) for part in model.parts],
    }


def model_from(record: Record, features: Floats) -> Mixture:
    gate: Gate
    if "tree" in record:
        cuts, shares = record["tree"]
        gate = TreeGate(Node.from_cuts(iter(cuts), iter([None] * len(cuts))), shares)
    else:
        gate = NetGate(*record["net"])
    parts = [_part_from(part, features) for part in record["parts"]]
    name, centre, scale = record["family"]
    family = FAMILIES[name](centre, scale)
    return Mixture(gate, record["gradual"], family, record["bounds"], parts, record["unexplained"])


def _part_record(part: Part) -> Record:
    evidence = part.posterior.evidence
    return {
        "levels": [part.levels.slopes, part.levels.intercept],
        "evidence": [evidence.precision, evidence.shift, evidence.counts],
        "priors": [
            [[x.guess, x.scales, x.means, x.variances] for x in (priors.features, priors.cards)]
            for priors in (part.posterior.priors, part.priors)
        ],
        "noise": part.noise,
        "weight": part.weight,
    }


def _part_from(record: Record, features: Floats) -> Part:
    used, learned = (Priors(*(Prior(*x) for x in pair)) for pair in record["priors"])
    posterior = Posterior(features, CardEvidence(*record["evidence"]), used)
    return Part(Levels(*record["levels"]), posterior, learned, record["noise"], record["weight"])
