"""Frames and series go by label wherever they enter a problem, an agent or a recommendation."""

import numpy as np
import pandas as pd
import pytest

import agents
from agents import LinTS, load
from sfv_gym import Policy, Problem, Recommendation, World

RNG = np.random.default_rng(0)
IDS = list("pqrstu")
CARDS = pd.DataFrame(RNG.normal(size=(6, 3)), index=IDS, columns=["x", "y", "z"])
USERS = pd.DataFrame(RNG.normal(size=(200, 2)), columns=["age", "hour"])
SHOWN = RNG.integers(6, size=200)
REWARDS = USERS.age.to_numpy() * CARDS.x.to_numpy()[SHOWN]
SWAPPED = USERS[["hour", "age"]]


def problem(names=("age", "hour")):
    return Problem(CARDS, CARDS, 2, k=1, user_feature_names=names, explore_ids=IDS, target_ids=IDS)


def taught(users, **options):
    agent = LinTS(problem(**options), seed=0)
    agent.observe(users, SHOWN, REWARDS)
    return agent


@pytest.mark.parametrize(
    "users",
    [
        SWAPPED,
        SWAPPED.assign(user="text"),
        [row for _, row in SWAPPED.iterrows()],
        pd.DataFrame(USERS.to_numpy()),
    ],
    ids=["swapped", "extra column", "list of series", "unnamed"],
)
def test_users_go_by_name(users):
    plain, agent = taught(USERS.to_numpy()), taught(users)
    assert np.allclose(agent.recommend(users).scores, plain.recommend(USERS.to_numpy()).scores)
    assert (agent.act(users) == plain.act(USERS.to_numpy())).all()


def test_one_user_as_a_series_goes_by_name():
    plain, agent = taught(USERS), taught(USERS)
    found = [agent.act(row) for _, row in SWAPPED[:30].iterrows()]
    assert found == [plain.act(row) for row in USERS[:30].to_numpy()]


def test_with_no_declared_names_the_first_frame_gives_them(tmp_path):
    taught(USERS, names=None).save(tmp_path / "agent")
    found = load(tmp_path / "agent").recommend(SWAPPED).scores
    assert np.allclose(found, taught(USERS).recommend(USERS).scores)


@pytest.mark.parametrize(
    ("users", "message"),
    [
        (USERS.rename(columns={"age": "Age"}), "lacks 'age'"),
        (USERS[["age", "hour", "age"]], "repeats 'age'"),
    ],
)
def test_wrong_names_are_refused(users, message):
    with pytest.raises(ValueError, match=message):
        taught(users)


def test_rewards_in_another_row_order_are_refused():
    with pytest.raises(ValueError, match="users and rewards have the same row labels"):
        taught(USERS).observe(USERS, SHOWN, pd.Series(REWARDS).sort_values())


def test_cards_and_bounds_go_by_name_and_id():
    mixed, bounds = CARDS.iloc[::-1, ::-1], SWAPPED.agg(["min", "max"])
    found = Problem(
        CARDS, mixed, 2, target_ids=IDS, user_feature_names=USERS.columns, user_bounds=bounds
    )
    assert np.array_equal(found.target_cards, CARDS)
    assert np.array_equal(found.user_bounds, USERS.agg(["min", "max"]))
    agent = taught(USERS)
    scores = agent.recommend(USERS, CARDS.iloc[:, ::-1]).scores
    assert np.allclose(scores, agent.recommend(USERS).scores)


def test_scores_and_masks_go_by_id():
    scores = pd.DataFrame([np.arange(6)], columns=IDS).iloc[:, ::-1]
    assert Recommendation.from_scores(scores, problem()).cards_for(0) == ["u"]
    with pytest.raises(ValueError, match="ambiguous"):
        Recommendation(scores, scores > 4, [0], card_ids=IDS)
    only_p = pd.Series([False] * 5 + [True], index=IDS[::-1])
    agent = taught(USERS)
    assert not agent.act(USERS, allowed=only_p).any()
    assert not agent.recommend(USERS, allowed=only_p).best.any()


def test_a_labelled_mask_is_refused_where_cards_have_no_ids():
    with pytest.raises(ValueError, match="no ids to match"):
        LinTS(Problem(CARDS, CARDS, 2)).act(USERS, allowed=CARDS.x.sort_values() > 0)


@pytest.mark.parametrize("name", ["LinTS", "USST", "AAT", "SegmentMixture"])
def test_every_method_that_takes_users_goes_by_name(name):
    def answers(users):
        agent = getattr(agents, name)(problem(), seed=0)
        agent.warm_start(users, SHOWN, REWARDS)
        agent.observe(users, SHOWN, REWARDS)
        found = [agent.act(users), agent.recommend(users).scores]
        found += [agent.predict(users, deterministic=greedy)[0] for greedy in (True, False)]
        if name == "SegmentMixture":
            found += [agent.policy(users).probabilities(), agent.memberships(users)]
        return found

    for labelled, plain in zip(answers(SWAPPED), answers(USERS.to_numpy()), strict=True):
        assert np.allclose(labelled, plain)


def test_masked_values_are_refused_and_not_read_from_under_the_mask():
    with pytest.raises(ValueError, match="rewards has NaN"):
        taught(USERS).observe(USERS, SHOWN, np.ma.masked_greater(REWARDS, 1))
    with pytest.raises(ValueError, match="users has NaN"):
        taught(USERS).act(np.ma.masked_greater(USERS.to_numpy(), 1))


SHUFFLED = [2, 0, 3, 1]
NUMBERED = Problem(np.eye(4), np.eye(4), 2, k=1, explore_ids=SHUFFLED, target_ids=SHUFFLED)


@pytest.mark.parametrize(
    ("index", "card"),
    [(pd.RangeIndex(4, name="video"), 0), ([0, 1, 2, 3], 0), (None, 2)],
    ids=["named", "given", "built from an array"],
)
def test_ids_from_zero_are_labels_and_a_default_index_is_not(index, card):
    first = pd.Series([True, False, False, False], index)
    assert set(LinTS(NUMBERED, seed=0).act(USERS, allowed=first)) == {SHUFFLED.index(card)}
    scores = pd.DataFrame([[9.0, 1, 1, 1]], columns=index)
    assert Recommendation.from_scores(scores, NUMBERED).cards_for(0) == [str(card)]
    cards = pd.DataFrame({"x": [9.0, 1, 1, 1]}, index).rename_axis(None if index is None else "id")
    world = World.from_table(cards, None, pd.concat([scores] * 2), card_ids=SHUFFLED)
    assert world.cards.argmax() == world.means([0]).argmax() == SHUFFLED.index(card)


def test_numbers_that_are_not_the_ids_are_positions():
    second = pd.Series(np.arange(6) == 1).rename_axis("action")
    assert set(taught(USERS).act(USERS, allowed=second)) == {1}


def test_cards_go_by_an_unnamed_index_of_ids_unless_it_may_be_left_from_sorting():
    cards = pd.DataFrame({"x": [3.0, 1, 2]}, [30, 10, 20])
    assert Problem(cards, cards, 1, target_ids=[10, 20, 30]).target_cards.T.tolist() == [[1, 2, 3]]
    cards = cards.reset_index(drop=True).sort_values("x")
    with pytest.raises(ValueError, match="ids or only row numbers"):
        Problem(cards, cards, 1, target_ids=[0, 1, 2])


def test_a_mask_of_nullable_booleans_is_read_unless_it_has_gaps():
    mask = pd.DataFrame([[False] * 5 + [True]] * 2, columns=IDS[::-1], dtype="boolean")
    assert not taught(USERS).act(USERS[:2], allowed=mask).any()
    with pytest.raises(ValueError, match="must be a bool array"):
        taught(USERS).act(USERS[:2], allowed=mask.where(mask))


def test_a_policy_knows_no_ids_and_refuses_a_labelled_mask():
    policy, mask = Policy(np.full((1, 6), 1 / 6), np.zeros(6, int)), CARDS.x > 0
    for labelled in (mask, pd.DataFrame([mask] * 6)):
        with pytest.raises(ValueError, match="check_allowed"):
            policy.probabilities(labelled)
        with pytest.raises(ValueError, match="check_allowed"):
            policy.sample(RNG, labelled)
