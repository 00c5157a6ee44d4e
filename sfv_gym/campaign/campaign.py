"""`Campaign`: each of its methods reads its tables, and changes the ledger in one transaction."""

from __future__ import annotations

import secrets
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from sfv_gym.campaign import serving
from sfv_gym.campaign.catalogue import CatalogueChange, check_incumbents, replace_catalogue
from sfv_gym.campaign.feedback import Receipt, Recording
from sfv_gym.campaign.files import outputs
from sfv_gym.campaign.files.ids import CardIds, as_written
from sfv_gym.campaign.files.inputs import Reader
from sfv_gym.campaign.learner import CampaignLearner, campaign_agent
from sfv_gym.campaign.ledger.database import Database
from sfv_gym.campaign.ledger.ledger import WINDOW, Ledger
from sfv_gym.campaign.ledger.settling import settle
from sfv_gym.campaign.ledger.view_ids import IdSource
from sfv_gym.campaign.review.status import Review, Status
from sfv_gym.campaign.session import Session
from sfv_gym.campaign.settings import AIMS, COMBINES, SILENCES, CampaignSettings, seconds
from sfv_gym.core.agent import Agent
from sfv_gym.core.discovery import registered_agents
from sfv_gym.core.files import PathLike, atomic_write
from sfv_gym.core.validation import one_of, probability, whole_number
from sfv_gym.stats.threads import one_thread
from sfv_gym.tables import Encoding, Schema, Source, fold, infer_schema

_CARD_LEVELS = 128  # of tags and categories, over all columns


class Campaign:
    """A live campaign, kept in a folder: it assigns cards, takes feedback and measures its lift.

    Make one with `start`, and come back to it with `open`. A table is a data frame or the path of
    a file, with your own ids and raw columns. Each method makes all of its changes or none, and
    any number of processes may use the folder at once. A full disk raises `OSError`.

    Args:
        database: Its ledger. `start` and `open` supply this and the rest.
        settings: What `start` fixed.
        agent: The agent's class.
        reader: How to read its tables.

    Examples:
        >>> import pandas as pd
        >>> from sfv_gym import Campaign
        >>> cards = pd.DataFrame({"video": ["cats", "news", "chess"]})
        >>> users = pd.DataFrame({"user": range(600), "age": [20, 40, 60] * 200})
        >>> campaign = Campaign.start(
        ...     "spring", cards=cards, card_id="video", users=users, user_id="user",
        ...     budget=5_000, silence="zero", seed=0,
        ... )
        >>> shown = campaign.assign(users)
        >>> campaign.record(shown.assign(click=shown.video == "cats"), reward="click").recorded
        600
        >>> campaign.recommend(users[:1]).video[0]
        'cats'
        >>> campaign.status()["lift"]["low"] > 0
        True
    """

    def __init__(
        self, database: Database, settings: CampaignSettings, agent: type[Agent], reader: Reader
    ) -> None:
        self.folder, self.settings = database.path.parent, settings
        self._database, self._agent, self._reader = database, agent, reader
        self._learner, self._ids = CampaignLearner(database, settings, agent), IdSource()
        self._lock = threading.RLock()

    @classmethod
    def start(
        cls,
        folder: PathLike,
        *,
        cards: Source,
        card_id: str,
        users: Source,
        user_id: str,
        budget: int,
        silence: str,
        wait: str | float | timedelta = "24h",
        card_features: Sequence[str] | None = None,
        user_features: Sequence[str] | None = None,
        k: int = 10,
        seed: int | None = None,
        incumbent: str | None = None,
        max_loss: float | None = None,
        aim: str = "learn",
        guardrail: Sequence[str] | None = None,
        combine: str = "refuse",
        log: Source | None = None,
        reward: str | None = None,
        agent: str | type[Agent] = "SegmentMixture",
        kinds: Mapping[str, str] | None = None,
        encoding: Encoding = None,
        decimal: str | None = None,
    ) -> Campaign:
        """Start a campaign.

        Args:
            folder: Where to keep it. It is made if need be, and must not hold a campaign.
            cards: The catalogue, with a row for each card.
            card_id: The column of card ids.
            users: Typical users, from whom the encoding of a user is learned.
            user_id: The column of user ids.
            budget: How many views to explore with. Later views get the recommended card, apart
                from the shares that measure the lift.
            silence: What a view means that is unreported after `wait`: `"zero"` or `"lost"`.
            wait: How long feedback may take, such as `"90m"` or `"2d"`. A number is seconds.
                It grows if reports take longer.
            card_features: The columns that describe a card. None takes every usable one.
            user_features: The same for a user.
            k: How many cards to recommend to a user.
            seed: Fixes the campaign's random draws.
            incumbent: A column of the users' tables with the card that your present system would
                show, or a list with one for each slot. The lift over it is then measured too.
            max_loss: The share of the incumbent's reward that the campaign may give up.
            aim: `"learn"` to find the best cards soonest, or `"earn"` to give up least meanwhile.
            guardrail: Further columns of the feedback, which should stay low.
            combine: What several reports of one view mean: `"refuse"` them if they differ, or
                take their `"max"`, their `"sum"` or the `"last"`.
            log: Earlier views to learn from, with the two id columns and `reward`. Its latest
                million rows whose user is in `users` and whose card is in `cards` are used. It
                may also have a `timestamp` and a `position`.
            reward: The reward's column in `log`.
            agent: An installed agent's name, `module:Class`, `file.py:Class` or a class. It must
                have `policy(users)`.
            kinds: Overrides a column's kind: `number`, `log`, `category`, `tags` or `skip`.
            encoding: That of text files that are not UTF-8, or `"FILE=NAME"` for one file.
            decimal: `"."` or `","`, for numbers such as 1,234 that could be read both ways. It
                holds for these tables only.

        Returns:
            The campaign.

        Raises:
            ValueError: If an argument or a table is wrong, or the folder holds a campaign.
        """
        budget, k = whole_number("budget", budget), whole_number("k", k)
        silence, wait = one_of("silence", silence, SILENCES), seconds(wait)
        seed = secrets.randbits(32) if seed is None else whole_number("seed", seed, 0)
        if (log is None) != (reward is None):
            raise ValueError("log and reward go together: reward names a column of the earlier log")
        agent_class = campaign_agent(agent, one_of("aim", aim, AIMS))
        card_features, user_features = _names(card_features), _names(user_features)
        reader = Reader(encoding, decimal)
        catalogue = reader.cards(cards, card_id, card_features or ())
        needs = [user_id, *filter(None, [incumbent])]
        sample = reader.sample(users, "user table", [*needs, *(user_features or ())])
        for name in kinds or ():
            one_of("column", fold(name), [fold(one) for one in (*catalogue, *sample)])
        card_schema = infer_schema(
            catalogue,
            "card",
            columns=card_features,
            exclude=[card_id],
            kinds=kinds,
            max_levels=_CARD_LEVELS,
            rescale=True,
            constant=True,
            decimal=decimal,
        )
        user_schema = infer_schema(
            sample,
            "user",
            columns=user_features,
            exclude=[*needs, card_id],
            kinds=kinds,
            decimal=decimal,
        )
        name = agent if isinstance(agent, str) else agent_class.__name__
        settings = CampaignSettings(
            *(user_id, card_id, incumbent, silence, wait, k, seed, name, user_schema, aim),
            max_loss=None if max_loss is None else probability("max_loss", max_loss),
            guardrails=_names(guardrail) or [],
            combine=one_of("combine", combine, COMBINES),
        )
        ids, features = as_written(catalogue[card_id]).tolist(), card_schema.encode(catalogue)
        if incumbent:
            check_incumbents(sample[incumbent], CardIds(ids))
        earlier = None
        if log is not None and reward is not None:
            earlier = reader.log(log, reward, settings, users, CardIds(ids), latest=WINDOW)
        database = Database(Path(folder).absolute())
        database.path.parent.mkdir(parents=True, exist_ok=True)
        with database.connected(create=True), database.transaction() as ledger:
            ledger.counts.budget = budget
            ledger.put("settings", settings.to_dict())
            database.settings = ledger.get("settings")
            ledger.set_catalogue(card_schema, np.arange(len(ids)), ids, features)
            if earlier:
                ledger.set_earlier_log(*earlier)
                ledger.put("reward", reward)
            campaign = cls(database, settings, agent_class, Reader(encoding))
            with one_thread():  # here, so that an agent's refusal leaves no campaign
                campaign._learner.learn(wholly=True)
        return campaign

    @classmethod
    def open(
        cls,
        folder: PathLike,
        *,
        agent: str | type[Agent] | None = None,
        encoding: Encoding = None,
        decimal: str | None = None,
    ) -> Campaign:
        """Open a campaign that was started earlier. Keep the object to serve users quickly.

        Args:
            folder: Where it is kept.
            agent: The agent that it was started with, if that is not an installed one. A ledger
                never imports code by itself.
            encoding: As for `start`.
            decimal: As for `start`. It holds for every table that this object reads.

        Returns:
            The campaign.

        Raises:
            ValueError: If the folder holds no campaign, or one of a later format.
        """
        database = Database(Path(folder).absolute())
        with database.transaction(write=False) as ledger:
            settings = CampaignSettings.from_dict(ledger.get("settings"))
        if agent is None and settings.agent not in registered_agents():
            raise ValueError(
                f"This campaign's agent, {settings.agent}, is not an installed one. Name it again, "
                "with --agent or agent="
            )
        agent_class = campaign_agent(agent or settings.agent)
        return cls(database, settings, agent_class, Reader(encoding, decimal))

    def assign(
        self,
        users: Source,
        exclude: Source | None = None,
        *,
        slots: int | None = None,
        out: PathLike | None = None,
    ) -> pd.DataFrame:
        """Choose cards for each row of `users`, and enter these views in the ledger as a batch.

        Args:
            users: The user id and the feature columns. A user may have several rows.
            exclude: The user id and the card id of pairs that are not allowed.
            slots: How many different cards each row gets, as a feed. None is a single card.
            out: A file for the result. It appears only once the views are in the ledger, and if
                it cannot be written they are not entered.

        Returns:
            `view_id`, the user id, the card id and `probability`, in the order of `users`. With
            `slots` there is also `position`, and a probability is given the cards above.

        Raises:
            ValueError: If a table is wrong, or too few cards are allowed for some user.
        """
        settings = self.settings
        count = 1 if slots is None else whole_number("slots", slots, 1, serving.MAX_SLOTS)
        people = self._reader.users(users, settings, settings.incumbent)
        with outputs.staged(out, self.folder, inputs=(users, exclude)) as write, self._connected():
            model = self._learner.learn(wholly=False)
            rows = self._reader.allowing(people, exclude, settings, model.cards)
            with self._transaction() as ledger:
                views = serving.assign(ledger, settings, model, self._ids, people, rows, count)
                shown = pd.DataFrame(views)
                if slots is None:
                    del shown[shown.columns[-1]]
                elif slots == 1 and len(shown):  # its views alone do not show that they were feeds
                    ledger.put(f"one slot in batch {ledger.counts.batches}", True)
                write([shown])
        return shown

    def shown(self, batch: int | None = None, *, out: PathLike | None = None) -> pd.DataFrame:
        """What an earlier `assign` gave.

        Args:
            batch: Which call of `assign`, counting from 1. None is the latest.
            out: A file for the result.

        Returns:
            The same rows and columns.

        Raises:
            ValueError: If there is no such batch.
        """
        with outputs.staged(out, self.folder) as write, self._transaction(write=False) as ledger:
            shown = outputs.shown_before(ledger, self.settings, batch)
            write([shown])
        return shown

    def record(self, feedback: Source, reward: str = "reward") -> Receipt:
        """Record rewards, which may be late, shuffled or repeated.

        Args:
            feedback: `view_id`, or else the user id, the card id and optionally `time`; the reward;
                any guardrails; and optionally `seen`, which is 0 for a view never scrolled to.
            reward: The reward's column. More is better.

        Returns:
            How many rows were new, repeated, late and blank.

        Raises:
            ValueError: If a view is unknown, had another user or card, or gets two rewards that
                may not be combined, or `reward` would take the place of a column that is still
                there. Nothing is recorded.
        """
        with self._transaction(write=False) as ledger:
            so_far = ledger.get("reward")
        reports = self._reader.feedback(feedback, self.settings, reward, so_far)
        with self._connected():
            with self._transaction() as ledger:
                receipt = Recording(ledger, self.settings, reports, strict=True).receipt
            self._learner.learn(wholly=False)
        return receipt

    def learn(self) -> None:
        """Learn from the views that have settled, if they are enough to matter, and save the agent.

        The other methods do so by themselves. It holds up no other process that uses the folder.
        """
        with self._connected():
            self._learner.learn(wholly=False)

    @contextmanager
    def session(self) -> Iterator[Session]:
        """Keep the ledger open for a server, which learns, refreshes and checkpoints on the side.

        Yields:
            An object that assigns and records groups of requests, and does not learn.
        """
        writing, reading = (Database(self.folder, self._database.settings) for _ in range(2))
        with writing.connected(), reading.connected(), one_thread():
            yield Session(writing, reading, self.settings, self._agent)

    def set_cards(self, cards: Source) -> CatalogueChange:
        """Replace the catalogue. The views of a card that is gone still teach the agent.

        Args:
            cards: Every card that may now be shown, with the columns that it had at the start.

        Returns:
            What changed.

        Raises:
            ValueError: If the table is empty, lacks a column, or describes one card in two ways.
        """
        card_id, columns = self.settings.card_id, self.schemas()["cards"].columns
        catalogue = self._reader.cards(cards, card_id, columns)
        with self._transaction() as ledger:
            change = replace_catalogue(ledger, catalogue, card_id, self._reader.decimal)
        self.learn()
        return change

    @property
    def budget(self) -> int:
        """How many views the campaign may explore with."""
        with self._transaction(write=False) as ledger:
            return ledger.counts.budget

    @property
    def views(self) -> int:
        """How many views have been assigned."""
        with self._transaction(write=False) as ledger:
            return ledger.counts.views

    def set_budget(self, budget: int) -> None:
        """Change how many views to explore with, those assigned so far included.

        Args:
            budget: The new total.

        Raises:
            ValueError: If it is not a positive whole number.
        """
        with self._transaction() as ledger:
            ledger.counts.budget = whole_number("budget", budget)
        self.learn()

    def recommend(
        self, users: Source, exclude: Source | None = None, *, out: PathLike | None = None
    ) -> pd.DataFrame:
        """Each user's `k` best allowed cards, or all of them where fewer are allowed.

        Args:
            users: The user id and the feature columns. Of a user's rows, the last one counts.
            exclude: The user id and the card id of pairs that are not allowed.
            out: A file for the result.

        Returns:
            The user id, `rank` from 1, the card id, and the agent's `score`.

        Raises:
            ValueError: If a table is wrong.
        """
        settings = self.settings
        people = self._reader.users(users, settings, None).once_each()
        with outputs.staged(out, self.folder, inputs=(users, exclude)) as write, self._connected():
            model = self._learner.recommender(self._learner.learn(wholly=True))
            rows = self._reader.allowing(people, exclude, settings, model.cards)
            top = serving.recommend(settings, model, people, rows)
            write([top])
        return top

    def status(self, *, page: PathLike | None = None) -> Status:
        """Where the campaign stands, and what it has gained.

        Args:
            page: Where to write an HTML page with the decision, the curve and the best cards.

        Returns:
            A dict with the counts of views, the lift and the earnings, and advice in words.

        Raises:
            ValueError: If `page` is not in a folder that exists.
        """
        if page is not None:
            outputs.check_path(page, self.folder)
        with self._connected():
            model = self._learner.learn(wholly=True)
            with self._transaction(write=False) as ledger:
                review = Review(ledger, self.settings, model)
            if page is not None:
                from sfv_gym.campaign.review.page import write_page  # Matplotlib is slow to import

                write_page(page, self.folder, review)
        return review.status

    def export(self, out: PathLike) -> int:
        """Write every view, with what off-policy tools need: context, card, probability, reward.

        Args:
            out: A CSV file or, if its name ends in `.parquet`, a Parquet file.

        Returns:
            The number of views.

        Raises:
            ValueError: If `out` is not in a folder that exists.
        """
        with self._transaction() as ledger:
            settle(ledger, self.settings)
        with outputs.staged(out, self.folder) as write, self._transaction(write=False) as ledger:
            write(outputs.ledger_tables(ledger, self.settings))
            return ledger.counts.views

    def backup(self, out: PathLike) -> None:
        """Copy the whole campaign to one file, even while other commands run.

        Args:
            out: The file. To restore it, put it in an empty folder as `ledger.sqlite`.

        Raises:
            ValueError: If `out` is not in a folder that exists.
        """
        outputs.check_path(out, self.folder)
        with atomic_write(out) as draft, self._connected():
            self._database.copy_to(draft.name)

    def schemas(self) -> dict[str, Schema]:
        """How raw columns become features.

        Returns:
            The schemas of `"users"` and of `"cards"`. Print one to see what became of each column.
        """
        with self._transaction(write=False) as ledger:
            return {"users": self.settings.users, "cards": ledger.card_schema}

    @contextmanager
    def _connected(self) -> Iterator[None]:
        with self._lock, one_thread(), self._database.connected():
            yield

    @contextmanager
    def _transaction(self, *, write: bool = True) -> Iterator[Ledger]:
        with self._connected(), self._database.transaction(write=write) as ledger:
            yield ledger

    def __repr__(self) -> str:
        return f"Campaign({str(self.folder)!r})"


def _names(columns: Sequence[str] | None) -> list[str] | None:
    """One name or any collection of them, as a list."""
    return None if columns is None else [columns] if isinstance(columns, str) else list(columns)
