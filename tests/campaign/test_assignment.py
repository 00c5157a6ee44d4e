"""The drawn cards and the rankings, against dense tables."""

import itertools
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from sfv_gym import Agent, Policy, Problem, Recommendation
from sfv_gym.campaign import assignment, ranking
from sfv_gym.campaign.views import Exclusions, UserRows

# The last card is explorable, but has left the catalogue.
TABLE = np.array([[0.5, 0.2, 0.1, 0, 0, 0.2], [0, 0, 1, 0, 0, 0], [0, 0, 0, 0, 0, 1]])


class Fixed(Agent):
    """A user's one feature is the row of its tables."""

    act = observe = None

    def __init__(self, table, scores):
        super().__init__(Problem(np.ones((table.shape[1], 1)), np.ones((scores.shape[1], 1)), 1))
        self.table, self.scores = table, scores

    def policy(self, users):
        return Policy(self.table, users[:, 0].astype(int))

    def recommend(self, users):
        return Recommendation.from_scores(self.scores, self.problem, groups=users[:, 0].astype(int))


@pytest.fixture(autouse=True)
def _several_blocks(monkeypatch):
    monkeypatch.setattr(ranking, "_CELLS", 6000)


def user_rows(groups, barred, lists):
    persons = np.random.default_rng(0).integers(2**62, size=len(barred))[lists]
    return UserRows(groups[lists, None], persons, lists, Exclusions.of(*np.nonzero(barred)))


def chance_of(feed, weights):
    """That of drawing these cards in turn, in proportion to `weights` and without repeats."""
    left = weights.sum() - np.append(0, weights[list(feed)].cumsum()[:-1])
    return np.prod(weights[list(feed)] / left)


@pytest.mark.parametrize("freedom", [1, 0.4])
@pytest.mark.parametrize("own", ["policy", "shortlist", "best"])
def test_feeds_come_with_the_stated_probabilities(own, freedom):
    groups, listed = np.array([0, 0, 1, 2]), [(), (3, 1, 4), (4,), (0, 2)]
    barred, scores = np.zeros((4, 5), bool), np.array([[5.0, 3, 4, 1, 2]] * 3)
    barred[[1, 1, 2, 3], [0, 2, 2, 4]] = True
    kinds, each = np.arange(80_000) % 4, 20_000
    cards, chances = assignment.draw(
        ranking.Chooser(Fixed(TABLE + 1e-4, scores), np.arange(5), informed=True),
        user_rows(groups, barred, kinds),
        np.array([[*one, -1, -1, -1][:3] for one in listed])[kinds],
        np.full(len(kinds), own == "shortlist"),
        np.full(len(kinds), own != "best"),
        np.random.default_rng(0),
        freedom,
    )
    for kind, usual in enumerate(listed):
        even, best = 1.0 * ~barred[kind], [c for c in (0, 2, 1, 4, 3) if not barred[kind, c]]
        weights = (TABLE[groups[kind], :5] + 1e-4) * even
        if own == "shortlist":
            weights[best] = 1 / np.arange(1, len(best) + 1)
        rival, free = 0.25 if own == "shortlist" else 0.05, freedom if usual else 1
        to_usual, expected = (1 - free + free * rival) * bool(usual), {}
        for feed in itertools.permutations(best, 3):
            rest = even * ~np.isin(range(5), usual)
            theirs = (feed[: len(usual)] == usual) and chance_of(feed[len(usual) :], rest)
            ours = feed == tuple(best[:3]) if own == "best" else chance_of(feed, weights)
            expected[feed] = to_usual * theirs + free * rival * chance_of(feed, even)
            expected[feed] += (1 - to_usual - free * rival) * ours
        feeds = [*map(tuple, cards[kinds == kind].tolist())]
        for depth in (1, 2, 3):
            prefixes = Counter()
            for feed, chance in expected.items():
                prefixes[feed[:depth]] += chance
            stated = chances[kinds == kind, :depth].prod(axis=1)
            np.testing.assert_allclose(stated, [prefixes[one[:depth]] for one in feeds], rtol=1e-5)
        seen = Counter(feeds)
        for feed, chance in expected.items():
            assert abs(seen[feed] - each * chance) <= 4.5 * np.sqrt(each * chance) + 1


@pytest.mark.parametrize("k", [1, 3, 12])
def test_rankings_agree_with_a_sort(k):
    rng = np.random.default_rng(k)
    scores, groups = rng.integers(4, size=(40, 13)) * 1.0, rng.integers(40, size=300)
    barred = rng.random((300, 12)) < rng.choice([0, 0.2, 1], (300, 1))
    live, lists = np.delete(np.arange(13), 5), rng.integers(300, size=900)
    chooser = ranking.Chooser(Fixed(scores, scores), live, informed=True)
    cards, found = ranking.rank(chooser, user_rows(groups, barred, lists), k)
    for user, best, values in zip(lists, cards, found, strict=True):
        own, best = scores[groups[user], live], best[best >= 0]
        expected = sorted(own[~barred[user]], reverse=True)[:k]
        assert own[best].tolist() == values[: len(best)].tolist() == expected
        assert len(set(best)) == len(best)
        assert not barred[user, best].any()


@pytest.mark.parametrize(("lead", "order"), [(0.9, [2, 0, 1, 3]), (1.1, [0, 1, 2, 3])])
def test_a_card_that_is_hardly_measured_must_be_clearly_better_to_come_first(lead, order):
    scores, measured = np.array([[5 + lead, 5.5, 5, 4]]), np.array([3, 0, 60, 100])
    chooser = ranking.Chooser(Fixed(scores, scores), np.arange(4), True, np.ones(4), measured)
    users = user_rows(np.zeros(1, int), np.zeros((1, 4), bool), np.arange(1))
    cards, found = ranking.rank(chooser, users, 4)
    assert cards[0].tolist() == order
    assert found[0].tolist() == [5 + lead, *scores[0, order[1:]]]


def test_a_tie_falls_evenly_over_people():
    scores = np.array([[1.0, 3, 3, 0, 3]])
    chooser = ranking.Chooser(Fixed(scores, scores), np.arange(5), informed=True)
    users = user_rows(np.zeros(3000, int), np.zeros((3000, 5), bool), np.arange(3000))
    first = ranking.rank(chooser, users, 1)[0][:, 0]
    assert np.bincount(first) == pytest.approx([0, 1000, 1000, 0, 1000], rel=0.1)


def test_a_feature_that_is_empty_for_everybody_is_warned_of(start, users, caplog):
    campaign = start()
    campaign.assign(users(30).assign(age=[np.nan] * 29 + [40]))
    campaign.assign(users(1).assign(age=np.nan))
    assert not caplog.text
    campaign.assign(users(30).assign(age=np.nan))
    assert "empty for every user: age" in caplog.text


def test_rare_levels_may_stand_together_at_the_end_of_a_file(start, users, tmp_path, monkeypatch):
    monkeypatch.setattr("sfv_gym.campaign.files.inputs._CELLS", 300)
    towns = ["Bonn"] * 200 + ["Köln"] * 200 + [f"village {i}" for i in range(100)]
    campaign = start(users=(crowd := users(500).assign(town=towns)))
    crowd.to_csv(path := tmp_path / "users.csv", index=False)
    assert len(campaign.assign(path)) == 500
    crowd.assign(town=crowd.town + " (DE)").to_csv(path, index=False)
    with pytest.raises(ValueError, match="'town' has unknown levels in 100%"):
        campaign.assign(path)


def test_exclusions_that_fit_no_user_are_warned_of(start, users, caplog):
    campaign = start()
    campaign.assign(users(10), pd.DataFrame({"user": [1], "video": ["a"]}))
    assert not caplog.text
    campaign.assign(users(10), pd.DataFrame({"user": ["u1"], "video": ["a"]}))
    assert "Nothing is excluded" in caplog.text
