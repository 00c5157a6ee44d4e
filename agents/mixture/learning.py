"""When a model is refitted and revised, and which views it keeps."""

from __future__ import annotations

import math

from agents.mixture.cards.catalogue import Catalogue
from agents.mixture.drift import most_useful, since_change
from agents.mixture.fitting import MixtureFit, fit_mixture, with_best_family
from agents.mixture.model import Mixture
from agents.mixture.revision import revised
from agents.mixture.views import ViewHistory

KEPT_VIEWS = 1_000_000
# Views in bulk are learned in stages that grow by this factor, each building on the last.
_STAGE, _FIRST_STAGE = 3, 1_000
# Users are described anew after this share more views, or after that once their segments have
# settled, and while there are fewer views than cards.
_REVISION_GROWTH, _SETTLED_GROWTH = 0.75, 1.0
# The rest is refitted after this share more, by how users differ, and once refits change little.
GROWTH, _PERSONAL_GROWTH, _SEGMENTED_GROWTH, _LATE_GROWTH = 0.05, 0.15, 0.22, 0.4
_EARNING_GROWTH = 0.07  # for users who differ, as a stale upper bound wastes their views
_MANY_VIEWS, _LEAST_BATCH = 50_000, 30


def caught_up(
    model: Mixture, views: ViewHistory, catalogue: Catalogue, most: int, revise: bool, pending: int
) -> tuple[Mixture, ViewHistory, int]:
    """`model` fitted to `views`, the views to keep, and how many a change of tastes set aside.

    If it is to `revise`, it may get up to `most` segments. `pending` views await their rewards.
    """
    if len(views) > KEPT_VIEWS:
        rows = most_useful(views.shown, KEPT_VIEWS)
        model, views = model.of_views(rows), views[rows]

    known = max(model.n_views, _FIRST_STAGE)

    def staged(size: int) -> MixtureFit | None:
        earlier = staged(size // _STAGE) if size > _STAGE * known else None
        fit = fit_mixture(earlier.model if earlier else model, views[:size])
        many_new = size > 2 * max(model.n_views, _FIRST_STAGE / 4)
        for _ in range(revise * (1 + many_new)):
            fit = fit and revised(with_best_family(fit), most)
        return fit

    if (fit := staged(len(views))) is None:
        return model, views, 0
    later = since_change(fit, pending)
    first = len(views) - len(later.views)
    if first and not revise:  # a new kind of user looks like a change until it is described
        return caught_up(fit.model, views, catalogue, most, True, pending)
    model = (revised(later, most) if first else fit).model
    if revise and catalogue.embedding:
        part, n = model.parts[0], model.n_segments
        catalogue.reduce(part.posterior.grams[:, :n, :n], part.sums[:, :n], part.appeal)
        model = model.with_features(catalogue.features)
    return model, views[first:], first


def views_to_revision(model: Mixture, before: Mixture) -> int:
    """After a revision of the model `before`."""
    settled = 2 < model.n_segments <= before.n_segments
    early = model.n_views < len(model.parts[0].noise)
    growth = _SETTLED_GROWTH if settled or early else _REVISION_GROWTH
    return math.ceil(growth * max(model.n_views, 200))


def views_to_refit(model: Mixture, earn: bool) -> int:
    if model.n_views > _MANY_VIEWS:
        growth = _LATE_GROWTH
    elif earn and (model.personal or model.n_segments > 1):
        growth = _EARNING_GROWTH
    elif model.n_segments > 1:
        growth = _SEGMENTED_GROWTH
    else:
        growth = _PERSONAL_GROWTH if model.personal else GROWTH
    return math.ceil(max(growth * model.n_views, _LEAST_BATCH, len(model.parts[0].noise) / 10))
