"""The attributes that format 1 saved for each built-in class, beyond those of its bases.

Whatever else a file holds is `problem` or `rng`, or was added by a third party's subclass, and is
given back to it as it is.
"""

_LEARNER = "rounds _visits _round_visits"
_PAIRS = f"{_LEARNER} radius _pairs _collisions _means _bounds _unpaired"

ATTRIBUTES = {
    "CardAgent": "samples _cards _targets _next_review _done _inbox",
    "AAT": "_shrink _max_leaves _rules _thetas _partition",
    "USST": "_max_leaves _order _schedule _store _model",
    "SegmentMixture": "_stop_at _max_segments _store _model _latest _plan",
    "LinTS": (
        "exploration _shape _origin _user_gram _gram _moment _reward_sum _reward_squares _mean "
        "_root _noise_variance _least_batch"
    ),
    "Uniform": "_always_top_k _tally _schedule",
    "StoppingAgent": "_always_top_k _tally _schedule _hearsay _answer _labels",
    "XYStatic": "batch",
    "RAGE": "survivors _fresh round",
    "ALBA": (
        "_given_norm survivors _fresh round step _entrants _usable _longest _weights _cumulative "
        "_root _l _size"
    ),
    "GapDesign": (
        "_smallest _best_only _to_keep _challenges _batches _rss _freedom _weights _aims _batch "
        "unsolicited _receipts"
    ),
    "LinGapE": (
        "_greedy _given_norm _batch _tracker _unread _updates_left _features _ratios _sigma _norm "
        "_plan _served _ahead"
    ),
    "Greedy": "_sizes _allocation",
    "Proportional": "_allocation _order",
    "CLCB": _PAIRS,
    "EmpiricalMean": _PAIRS,
    "Recapture": f"{_LEARNER} _captures _hopeful _silent_rounds _exposure _due_exposure _due_round",
}
