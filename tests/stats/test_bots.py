import numpy as np

from sfv_gym.stats.bots import usual_views

PEOPLE = np.r_[np.arange(200).repeat(4), np.full(12, 200), np.full(600, 201)]
CARDS = np.arange(len(PEOPLE)) % 5
REWARDS = np.random.default_rng(0).normal(CARDS)


def test_a_bot_keeps_an_even_part_of_its_views_and_others_keep_all():
    kept = usual_views(PEOPLE, CARDS, np.where(PEOPLE >= 200, 4, REWARDS))
    assert kept[:812].all()
    assert np.flatnonzero(kept[812:]).tolist() == list(range(0, 600, 50))


def test_a_busy_id_that_responds_like_the_others_keeps_its_views():
    assert usual_views(PEOPLE, CARDS, REWARDS).all()


def test_a_busy_id_may_respond_somewhat_less_but_not_wildly_so():
    rewards = np.random.default_rng(0).exponential(1 + CARDS)
    assert usual_views(PEOPLE, CARDS, rewards * np.where(PEOPLE == 201, 0.5, 1)).all()
    assert not usual_views(PEOPLE, CARDS, rewards * np.where(PEOPLE == 201, 0.05, 1)).all()


def test_a_few_people_do_not_show_what_is_usual():
    people = 1 * (PEOPLE < 2)
    assert usual_views(people, CARDS, REWARDS + 9 * people).all()
    assert not len(usual_views(people[:0], CARDS[:0], REWARDS[:0]))
