"""NeuralLinear (Riquelme, Tucker and Snoek 2018): Thompson sampling on a network's last layer.

sfv-gym bench regret --world digits --agents examples/neural_linear.py:NeuralLinear LinUCB
"""

import gymnasium as gym
import numpy as np
import torch

import sfv_gym


class NeuralLinear(sfv_gym.Agent):
    """A network learns features of the user, and each card has a Bayesian regression on them."""

    def __init__(self, problem, *, seed=None, width=32, noise=0.2):
        super().__init__(problem, seed=seed)
        if not np.array_equal(problem.explore_cards, problem.target_cards):
            raise ValueError("NeuralLinear ranks only the cards that it can show")
        torch.manual_seed(int(self.rng.integers(2**31)))
        n_cards, n_features = len(problem.explore_cards), problem.n_user_features
        self.body = torch.nn.Sequential(torch.nn.Linear(n_features, width), torch.nn.ReLU())
        self.head = torch.nn.Linear(width, n_cards)
        self.optimiser = torch.optim.Adam([*self.body.parameters(), *self.head.parameters()], 0.01)
        self.noise, self.centre, self.spread = noise, 0.0, 1.0
        self.log = np.empty((0, n_features)), np.empty(0, int), np.empty(0)
        self.means = np.zeros((n_cards, width + 1))
        self.covariances = np.tile(np.eye(width + 1), (n_cards, 1, 1))

    @property
    def batch_size(self):
        return 20 + len(self.log[0]) // 10

    def inputs(self, users):
        return torch.tensor((np.atleast_2d(users) - self.centre) / self.spread, dtype=torch.float32)

    def features(self, users):
        hidden = self.body(self.inputs(users)).detach().numpy()
        return np.column_stack([np.ones(len(hidden)), hidden])

    def act(self, users):
        rows = self.features(users)
        spreads = self.noise * np.sqrt((rows @ self.covariances * rows).sum(axis=2)).T
        cards = self.rng.normal(rows @ self.means.T, spreads).argmax(axis=1)
        return cards if np.ndim(users) == 2 else int(cards[0])

    def observe(self, users, actions, rewards, info=None):
        new = np.atleast_2d(users), np.atleast_1d(actions), np.atleast_1d(rewards)
        self.log = users, actions, rewards = [*map(np.concatenate, zip(self.log, new, strict=True))]
        self.centre, self.spread = users.mean(axis=0), users.std(axis=0).max() or 1.0
        for _ in range(30):
            batch = self.rng.integers(len(users), size=128)
            guesses = self.head(self.body(self.inputs(users[batch])))[range(128), actions[batch]]
            self.optimiser.zero_grad()
            (guesses - torch.tensor(rewards[batch])).square().mean().backward()
            self.optimiser.step()
        rows = self.features(users)
        for card in np.unique(actions):
            own = rows[actions == card]
            self.covariances[card] = np.linalg.inv(own.T @ own + np.eye(rows.shape[1]))
            self.means[card] = self.covariances[card] @ own.T @ rewards[actions == card]

    def recommend(self, users):
        return sfv_gym.Recommendation.from_scores(self.features(users) @ self.means.T, self.problem)


if __name__ == "__main__":
    env = gym.make("SFVTransductive-v0", world="digits")
    metrics = sfv_gym.run(env, NeuralLinear(env.unwrapped.problem, seed=0), seed=0).metrics
    print(f"accuracy {metrics['best_card_rate']:.2f}, regret {metrics['exploration_regret']:.0f}")
