"""A benchmark's results of earlier formats. Format 1 did not describe its own metrics."""

from __future__ import annotations

from sfv_gym.core.migrations.registry import Record, migration

_VIDEO = (
    "best_card_rate spotlight_reward spotlight_regret spotlight_auc set_reward found_in_low "
    "outside_high set_auc f1 valid_share samples exploration_regret"
)
_SUMS = ("exploration_regret", "reach", "regret")
_LOWER_IS_BETTER = ("spotlight_regret", "outside_high", "samples", "exploration_regret", "regret")
_SHARES = ("best_card_rate", "spotlight_auc", "set_auc", "f1", "valid_share")
_FIGURES = ("spotlight", "sets", "learning", "samples", "regret")

migration("results run", to=3)(dict)  # only the manifest changed


@migration("results manifest", to=2)
def _manifest(old: Record) -> Record:
    settings: list[Record] = []
    scorings: list[Record] = []
    for setting in old["settings"]:
        video, arguments = setting["env"] == "SFVTransductive-v0", setting["arguments"]
        length = arguments["budget" if video else "rounds"]
        steps = arguments["budget"] if setting["env"] == "CommunityExploration-v0" else 1
        sizes = {"scoring": len(scorings), "length": length, "horizon": length * steps}
        scorings.append(_scoring(video, setting.pop("rank_by")))
        settings.append(setting | sizes)
    kept = {key: old[key] for key in ("name", "description", "budget_from")}
    unknown = {"command": "", "experiment": "", "origins": {}}
    return kept | unknown | {"settings": settings, "scorings": scorings, "runs": old["slots"]}


@migration("results run", to=2)
def _run(old: Record) -> Record:
    """Its `world` and `log` might be hashes. The manifest has their names."""
    kept = {key: value for key, value in old["arguments"].items() if key not in ("world", "log")}
    return old | {"arguments": kept}


@migration("results manifest", to=3)
def _undescribed(old: Record) -> Record:
    """Format 2 described neither agents nor settings."""
    return old | {"about": {}, "settings": [one | {"about": ""} for one in old["settings"]]}


def _scoring(video: bool, rank_by: str) -> Record:
    metrics = {
        name: {
            "label": name,
            "definition": "",
            "higher_is_better": name not in _LOWER_IS_BETTER,
            "highest": 1.0 if name in _SHARES else None,
            "per_unit": name in _SUMS,
        }
        for name in (_VIDEO.split() if video else ("reach", "regret"))
    }
    # The charts draw nothing. They say which files in the folder are ours to replace.
    empty = {"kind": "bars", "title": "", "caption": "", "metrics": []}
    return {
        "metrics": metrics,
        "leading": [rank_by],
        "charts": [{"name": name, **empty} for name in _FIGURES],
        "unit": "view" if video else "round",
        "spent": "samples" if video else None,
    }
