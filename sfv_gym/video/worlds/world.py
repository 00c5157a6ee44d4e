"""`World`: the truth behind a short-video environment."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from sfv_gym.core import storage
from sfv_gym.core.files import PathLike
from sfv_gym.core.frames import rows_by_id
from sfv_gym.core.validation import real_number
from sfv_gym.stats.arrays import MAX_FEATURES, Floats, Ints, as_cards
from sfv_gym.stats.goal import Goal
from sfv_gym.video.worlds import record
from sfv_gym.video.worlds.checks import PAPER_GOAL, check_world, named, require_shape, user_rows
from sfv_gym.video.worlds.delay import DelaySetting
from sfv_gym.video.worlds.drift import DriftSetting
from sfv_gym.video.worlds.model import RewardModel
from sfv_gym.video.worlds.preferences import Preferences
from sfv_gym.video.worlds.rewards import Gaussian, card_pools, kind_of_rewards
from sfv_gym.video.worlds.scenarios import Scenario, catalogue_scenarios
from sfv_gym.video.worlds.tables import (
    own_ids,
    read_labels,
    read_log,
    read_means,
    row_labels,
    tabulate,
)

if TYPE_CHECKING:
    import pandas as pd

Theta = ArrayLike | Callable[[Floats], ArrayLike] | Preferences


@dataclass(frozen=True, eq=False, repr=False)
class World:
    """Cards, users, each user's true mean reward for each card, and how rewards are drawn.

    This constructor makes a linear world, in which card x's mean for user u is xᵀθ(u). For other
    means use one of the methods `from_...`, which take the same keyword arguments.
    A data frame's columns name the features, or are matched by name where names are given.

    Args:
        cards: shape (cards, card features).
        users: shape (users, user features). The last `n_scored` are held out for scoring; arrivals
            are drawn from the others, with replacement.
        theta: an array of shape (users, card features); or one vector for everybody; or a function
            that gives that array for `users`, or one row for one user. It is kept as `Preferences`,
            and is None in a world that is not linear.
        model: the truth. Where there is a `theta`, it is worked out from that.
        scenarios: which cards are explorable and which are targets, by name; the first is the
            default. Unless given, the paper's four are drawn from `cards`.
        n_scored: how many users are held out: at least one, and half unless given.
        one_pass: whether each of the other users arrives only once, in a random order.
        rewards: `gaussian`, `clicks`, `heavy_tailed` or `observed`.
        noise: the standard deviation of a Gaussian reward.
        noise_known: the environment's default for whether agents are told the noise.
        residuals: if given, that noise is drawn from these instead, centred and scaled to `noise`.
        zero_share: the share of heavy-tailed rewards that are 0.
        tail: the standard deviation of the logarithm of the others.
        ratios: if given, a heavy-tailed reward is its mean times one of these, scaled to average 1.
            With shape (bands, n), each band of the mean has its own.
        ratio_edges: the means at which one band ends and the next begins.
        outcomes: the values that `observed` rewards take. With shape (pools, n), a reward comes
            from the pools whose averages are nearest to its mean.
        pool_sizes: if given, `outcomes` is flat, and holds pools of these sizes one after another.
        budget: the environment's default number of views: 7,511, or one pass.
        goal: its default goal. A relative goal's tolerances become shares of the average best mean.
            Unless given, `k` is 10, or half of the first scenario's targets where that is fewer.
        drift: its default `drift`.
        delay: its default `delay`.
        user_feature_names: one for each column of `users`.
        card_feature_names: one for each column of `cards`.
        card_ids: one for each card. A frame of cards gives its index.
        name: what a benchmark's report calls the world.
        source: what a fitted world records of its log, in types that JSON has.

    Raises:
        ValueError: if the parts do not fit together, or the means do not suit the kind of reward.

    Examples:
        >>> from sfv_gym import World
        >>> world = World([[1.0, 0.0], [0.5, 0.5]], users=[[20], [60]], theta=[[1, 0], [0, 1]])
        >>> world.means([0, 1]).tolist()
        [[1.0, 0.5], [0.0, 0.5]]
    """

    cards: Floats
    users: Floats
    theta: Theta | None = None
    _: KW_ONLY
    model: RewardModel = None  # type: ignore[assignment]
    scenarios: dict[str, Scenario] = field(default_factory=dict)
    n_scored: int = None  # type: ignore[assignment]
    one_pass: bool = False
    rewards: str = "gaussian"
    noise: float = 0.1
    noise_known: bool = True
    residuals: Floats | None = None
    zero_share: float = 0.4
    tail: float = 1.0
    ratios: Floats | None = None
    ratio_edges: Floats | None = None
    outcomes: Floats | None = None
    pool_sizes: Ints | None = None
    budget: int = None  # type: ignore[assignment]
    goal: Goal = None  # type: ignore[assignment]
    drift: DriftSetting = None
    delay: DelaySetting = None
    user_feature_names: Sequence[str] | None = None
    card_feature_names: Sequence[str] | None = None
    card_ids: Sequence[str] | None = None
    name: str | None = None
    source: dict[str, Any] = field(default_factory=dict)
    # Each user feature's lowest and highest value, shape (2, user features).
    user_bounds: Floats = field(init=False)

    def __post_init__(self) -> None:
        check_world(self)

    @classmethod
    def with_targets(
        cls,
        explore_cards: ArrayLike,
        target_cards: ArrayLike,
        users: ArrayLike,
        theta: Theta,
        **options: Any,
    ) -> World:
        """A linear world with one scenario, `given`.

        Args:
            explore_cards: the cards that may be shown. They come first in the world's `cards`.
            target_cards: the cards to rank, with the same features.
            users: as for `World`.
            theta: as for `World`.
            **options: the keyword arguments of `World`.

        Returns:
            The world.
        """
        names = options.pop("card_feature_names", None)
        explore_cards, names = named("explore_cards", explore_cards, names)
        target_cards, names = named("target_cards", target_cards, names)
        explore = as_cards("explore_cards", explore_cards)
        targets = as_cards("target_cards", target_cards, explore.shape[1])
        given = Scenario(np.arange(len(explore)), len(explore) + np.arange(len(targets)))
        options |= {"scenarios": {"given": given}, "card_feature_names": names}
        return cls(np.vstack([explore, targets]), users, theta, **options)  # type: ignore[arg-type]

    @classmethod
    def from_function(
        cls,
        cards: ArrayLike,
        users: ArrayLike,
        mean: Callable[[Floats, Floats], ArrayLike],
        **options: Any,
    ) -> World:
        """A world with any mean. The function is called once, and its table is kept and saved.

        Args:
            cards: shape (cards, card features).
            users: shape (users, user features).
            mean: `mean(user_features, card_features)` gets both as arrays, and gives the mean
                rewards, shape (users, cards).
            **options: as for `from_model`, but agents are told the noise.

        Returns:
            The world.

        Raises:
            ValueError: if the result has another shape, is not finite, or would be too large.

        Examples:
            >>> from sfv_gym import World
            >>> world = World.from_function([[1], [3]], [[1], [2]], lambda u, c: abs(u - c.T))
            >>> world.means([0, 1]).tolist()
            [[0.0, 2.0], [1.0, 1.0]]
        """
        cards = rows_by_id("cards", cards, options.get("card_ids"))
        names = options.get("card_feature_names"), options.get("user_feature_names")
        options.setdefault("noise_known", True)
        return cls.from_table(cards, users, tabulate(mean, cards, users, *names), **options)

    @classmethod
    def from_table(
        cls, cards: ArrayLike | None, users: ArrayLike | None, means: ArrayLike, **options: Any
    ) -> World:
        """A world whose means are a table, such as every person's rating of every card.

        Args:
            cards: shape (cards, card features), or None if the cards have only ids.
            users: shape (users, user features), or None if nothing is known of the users.
            means: shape (users, cards), with no cell missing. A data frame's columns are card ids.
                Its rows and columns are matched by label with frames of `users` and `cards`.
            **options: as for `from_model`.

        Returns:
            The world.

        Raises:
            ValueError: if a cell is missing, or the shapes or labels disagree.

        Examples:
            >>> from sfv_gym import World
            >>> world = World.from_table(None, [[20], [60]], [[5, 1], [2, 4]], card_ids=["a", "b"])
            >>> world.means([1]).tolist()
            [[2.0, 4.0]]
        """
        table, options["card_ids"] = read_means(means, cards, users, options.get("card_ids"))
        users = np.ones((len(table), 1)) if users is None else users
        return cls.from_model(cards, users, RewardModel(table, np.arange(len(table))), **options)

    @classmethod
    def from_labels(
        cls,
        features: ArrayLike,
        labels: ArrayLike,
        *,
        right: float = 1,
        wrong: float = 0,
        seed: int | None = 0,
        **options: Any,
    ) -> World:
        """A classification table as a bandit: a row is a user, and a class is a card.

        Args:
            features: shape (rows, features). A frame's columns of text are one-hot encoded.
            labels: each row's class. The classes, sorted, are the cards' ids.
            right: the chance of a click on the card of the user's own class.
            wrong: the chance of a click on any other card.
            seed: shuffles the rows, which are often sorted by class. None keeps their order.
            **options: as for `from_model`, such as `one_pass`. `k` is 1, and a third of the rows
                are held out.

        Returns:
            The world.

        Raises:
            ValueError: if a cell is missing, the labels are not classes, or `wrong` > `right`.

        Examples:
            >>> from sfv_gym import World
            >>> world = World.from_labels([[1], [8]], ["cat", "dog"], wrong=0.1, seed=None)
            >>> world.means([1]).tolist()
            [[0.1, 1.0]]
        """
        wrong = real_number("wrong", wrong, 0, real_number("right", right, 0, 1))
        users, classes, ids = read_labels(features, labels, seed)
        model = RewardModel(np.where(np.eye(len(ids)), right, wrong), classes)
        goal = Goal(1, PAPER_GOAL.eps_high, PAPER_GOAL.eps_low, relative=True)
        usual = {"card_ids": ids, "goal": goal, "n_scored": max(len(users) // 3, 1)}
        return cls.from_model(None, users, model, **usual | {"rewards": "clicks"} | options)

    @classmethod
    def from_log(
        cls,
        log: PathLike | pd.DataFrame,
        *,
        card_id: str,
        reward: str,
        cards: pd.DataFrame | None = None,
        users: ArrayLike | None = None,
        min_views: int = 1,
        **options: Any,
    ) -> World:
        """A replay: a view of a card earns one of that card's logged rewards, drawn at random.

        No model is fitted. A card's true mean is its mean in the log, whoever the user is.

        Args:
            log: a data frame or a file, with a row for each view.
            card_id: its column of card ids.
            reward: its column of rewards.
            cards: a frame of the cards' features, with the ids as its index or in that column.
            users: features that arriving users come with. They say nothing about the rewards.
            min_views: cards with fewer logged views are left out, as their means are mostly luck.
            **options: as for `from_model`.

        Returns:
            The world.

        Raises:
            ValueError: if a column or a cell is missing, or `cards` lacks a card of the log.

        Examples:
            >>> import pandas as pd, sfv_gym
            >>> log = pd.DataFrame({"video": ["a", "b", "a"], "seconds": [2, 9, 4]})
            >>> sfv_gym.World.from_log(log, card_id="video", reward="seconds").means([0]).tolist()
            [[3.0, 9.0]]
        """
        ids, features, rewards, sizes = read_log(log, card_id, reward, cards, min_views)
        people: Any = np.ones((2, 1)) if users is None else users
        model = RewardModel(card_pools(rewards, sizes)[1][None], np.zeros(len(people), np.intp))
        replay = {"rewards": "observed", "outcomes": rewards, "pool_sizes": sizes}
        return cls.from_model(features, people, model, card_ids=ids, **replay | options)

    @classmethod
    def from_model(
        cls, cards: ArrayLike | None, users: ArrayLike, model: RewardModel, **options: Any
    ) -> World:
        """A world whose means are held compactly, as a `RewardModel`.

        Args:
            cards: shape (cards, card features). If None, each gets one constant feature.
            users: shape (users, user features).
            model: the truth.
            **options: the keyword arguments of `World`. Unless they say otherwise, the cards' ids
                are `card_0` and so on, the first scenario both explores and ranks every card, and
                the tolerances are 25% and 5% of the average user's best mean. Agents are not told
                the noise: to them, what the features do not show of a user is noise too.

        Returns:
            The world.

        Raises:
            ValueError: if the shapes disagree, or two cards have one id.
        """
        n_cards = model.table.shape[1]
        if options.get("card_ids") is None:
            numbered = [f"card_{i}" for i in range(n_cards)]
            options["card_ids"] = own_ids(row_labels(cards)) or numbered
        if cards is None:
            cards, options["card_feature_names"] = np.ones((n_cards, 1)), ["constant"]
        elif n_cards > MAX_FEATURES and np.shape(cards) == (n_cards, n_cards):
            raise ValueError(
                f"cards has {n_cards:,} features, past the limit of {MAX_FEATURES:,}. For cards "
                "that have only ids, pass cards=None"
            )
        cards = rows_by_id("cards", cards, options["card_ids"])
        cards, names = named("cards", cards, options.pop("card_feature_names", None))
        features = as_cards("cards", cards)
        require_shape(model, len(users), len(features))  # type: ignore[arg-type]
        if not options.get("scenarios"):
            options["scenarios"] = catalogue_scenarios(features, np.random.default_rng(0))
        options.setdefault("noise_known", False)
        world = cls(features, users, model=model, card_feature_names=names, **options)  # type: ignore[arg-type]
        if len(set(world.card_ids or ())) < n_cards:
            raise ValueError("card_ids must all differ, because agents take one id for one card")
        return world

    @property
    def n_explored(self) -> int:
        """How many of `users` can arrive during exploration."""
        return len(self.users) - self.n_scored

    @property
    def scored_users(self) -> Floats:
        """The features of the held-out users."""
        return self.users[self.n_explored :]

    def require_budget(self, budget: int) -> None:
        """Refuse a budget that this world cannot serve.

        Args:
            budget: a number of views.

        Raises:
            ValueError: if it is more than one pass, in a world that allows only one.
        """
        if self.one_pass and budget > self.n_explored:
            raise ValueError(
                f"With one_pass each user arrives once, so the budget can be at most "
                f"{self.n_explored:,}, got {budget:,}"
            )

    def means(self, users: ArrayLike | slice) -> Floats:
        """The true mean rewards, before any drift.

        Args:
            users: row numbers of `users`, a boolean mask or a slice.

        Returns:
            Shape (n, cards). The columns follow `cards` and `card_ids`.

        Raises:
            ValueError: if `users` are not rows of this world.
        """
        return self.model.means(user_rows(users, len(self.users)))

    def draw(self, means: ArrayLike, rng: np.random.Generator) -> Floats:
        """Draw rewards of this world's kind.

        Args:
            means: true mean rewards, in any shape.
            rng: the source of randomness.

        Returns:
            One reward for each of `means`, in the same shape.
        """
        flat, kind = np.asarray(means, float).ravel(), kind_of_rewards(self)
        return np.reshape(kind.reward(flat, kind.draws(rng, len(flat))), np.shape(means))

    def preferences(self, users: ArrayLike | slice) -> Floats:
        """A linear world's θ.

        Args:
            users: as for `means`.

        Returns:
            Shape (n, card features).

        Raises:
            ValueError: if the world is not linear.
        """
        theta = self.theta
        if not isinstance(theta, Preferences):
            raise ValueError("This world is not linear, so it has no θ. Use world.means(users)")
        return np.asarray(theta.mixes[theta.kinds[users]] @ theta.thetas)  # type: ignore[index]

    def save(self, path: PathLike) -> None:
        """Write the world atomically, without pickle.

        Args:
            path: the file, which by convention ends in `.npz`.
        """
        storage.save_record(path, "world", "World", record.VERSION, record.to_record(self))

    @classmethod
    def load(cls, path: PathLike) -> World:
        """Read a world that `save` wrote, in this release or an earlier one.

        Args:
            path: the file.

        Returns:
            The world.

        Raises:
            ValueError: if there is no such file, or it holds no world.
        """
        return storage.load_record(
            path, "world", record.VERSION, lambda saved: cls(**record.to_arguments(saved))
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> World:
        return self

    def __repr__(self) -> str:
        name = f"{self.name!r}, " if self.name else ""
        gaussian = isinstance(kind_of_rewards(self), Gaussian)
        return (
            f"World({name}{len(self.cards)} cards of {self.cards.shape[1]} features, "
            f"{len(self.users)} users of {self.users.shape[1]} features, "
            f"{f'noise={self.noise:.3g}' if gaussian else self.rewards})"
        )
