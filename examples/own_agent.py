"""Your own agent against the built-in ones. For many seeds and a report:

sfv-gym bench --agents examples/own_agent.py:MostlyGreedy Uniform LinTS AAT
"""

import gymnasium as gym
import numpy as np

import sfv_gym
from agents import AAT, LinTS, Uniform


class MostlyGreedy(sfv_gym.Agent):
    """One ridge regression for all users. It shows its best card, or sometimes a random one."""

    batch_size = 100

    def __init__(self, problem, *, seed=None, epsilon=0.2):
        super().__init__(problem, seed=seed)
        self.epsilon = epsilon
        width = problem.explore_cards.shape[1]
        self.gram, self.moment, self.theta = np.eye(width), np.zeros(width), np.zeros(width)

    def act(self, users):
        cards, n = self.problem.explore_cards, len(np.atleast_2d(users))
        random, best = self.rng.integers(len(cards), size=n), (cards @ self.theta).argmax()
        actions = np.where(self.rng.random(n) < self.epsilon, random, best)
        return actions if np.ndim(users) == 2 else int(actions[0])

    def observe(self, users, actions, rewards, info=None):
        cards = self.problem.explore_cards[np.atleast_1d(actions)]
        self.gram += cards.T @ cards
        self.moment += np.atleast_1d(rewards) @ cards
        self.theta = np.linalg.solve(self.gram, self.moment)

    def recommend(self, users):
        scores = np.tile(self.problem.target_cards @ self.theta, (len(users), 1))
        return sfv_gym.Recommendation.from_scores(scores, self.problem)


if __name__ == "__main__":
    sfv_gym.check_agent(MostlyGreedy)
    env = gym.make("SFVTransductive-v0", scenario="disjoint")
    print(f"{'agent':<15}{'valid share':>12}{'exploration regret':>20}")
    for cls in (MostlyGreedy, Uniform, LinTS, AAT):
        metrics = sfv_gym.run(env, cls(env.unwrapped.problem, seed=0), seed=0).metrics
        print(
            f"{cls.__name__:<15}{metrics['valid_share']:12.2f}{metrics['exploration_regret']:20.0f}"
        )
