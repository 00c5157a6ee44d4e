"""Our adapter beside Vowpal Wabbit driven view by view, with the same settings and features.

python benchmarks/studies/vowpal_wabbit_direct.py FOLDER

FOLDER holds classification tables as CSV files, each with a column `label`.

Vowpal Wabbit weighs a view by its probability, and by the number of cards that are listed when it
learns. The adapter gives every view the weight 1, and so does `direct`. `weighted` does not.
"""

import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
from sklearn.preprocessing import StandardScaler, scale
from vowpalwabbit import Workspace

import sfv_gym
from agents.adapters import VowpalWabbit

SEEDS, VIEWS = 30, 4_000


def text(values):
    return " ".join(f"f{i}:{value:.6g}" for i, value in enumerate(values))


def direct(env, seed, weigh=False):
    """The accuracy on held-out rows and the regret a view.

    Vowpal Wabbit is sensitive to units, so it is told at once those on which the adapter settles.
    """
    first = sfv_gym.run(
        env, VowpalWabbit(env.problem, seed=seed), seed=seed, steps=1_100, history=True
    )
    level, spread = first.history.rewards.mean(), first.history.rewards.std()
    world, rng = env.world, np.random.default_rng(seed)
    learner = Workspace("--cb_explore_adf --squarecb -q uc --quiet")
    units, n = StandardScaler().fit(world.users), len(world.cards)
    cards = [f"|c {text(row)} |i card{i}" for i, row in enumerate(scale(np.eye(n)))]

    def ask(user):
        shared = f"shared |u {text((user - units.mean_) / units.scale_)}"
        chances = np.array(learner.predict([shared, *cards]))
        return shared, chances / chances.sum()

    user, misses = env.reset(seed=seed)[0], 0
    for _ in range(VIEWS):
        shared, chances = ask(user)
        card = rng.choice(n, p=chances)
        user, click = env.step(card)[:2]
        cost, lines = (level - click) / spread, list(cards)
        lines[card] = f"0:{cost}:{chances[card] if weigh else 1} {lines[card]}"
        learner.learn([shared, *lines] if weigh else [shared, lines[card]])
        misses += 1 - click
    truth = world.means(slice(world.n_explored, None)).argmax(axis=1)
    return np.mean([ask(user)[1].argmax() for user in world.scored_users] == truth), misses / VIEWS


def weighted(env, seed):
    return direct(env, seed, weigh=True)


def adapted(env, seed):
    metrics = sfv_gym.run(env, VowpalWabbit(env.problem, seed=seed), seed=seed).metrics
    return metrics["best_card_rate"], metrics["exploration_regret"] / VIEWS


if __name__ == "__main__":
    for path in sorted(Path(sys.argv[1]).glob("*.csv")):
        rows = pd.read_csv(path)
        world = sfv_gym.World.from_labels(rows.drop(columns="label"), rows["label"], n_scored=1_000)
        env = gym.make("SFVTransductive-v0", world=world, budget=VIEWS).unwrapped
        for way in (adapted, direct, weighted):
            runs = pd.DataFrame([way(env, seed) for seed in range(SEEDS)])
            accuracy, regret = (f"{x.mean():.3f} ± {x.sem():.3f}" for _, x in runs.items())
            print(f"{path.stem:<10} {way.__name__:<8} accuracy {accuracy}, regret {regret}")
