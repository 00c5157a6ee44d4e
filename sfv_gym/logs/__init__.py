"""Reading logs, and fitting a short-video world to one."""

from typing import TYPE_CHECKING

from sfv_gym.lazy import lazy_exports

if TYPE_CHECKING:
    from sfv_gym.logs.encoding import encode_cards, encode_users
    from sfv_gym.logs.fit import fit_world
    from sfv_gym.logs.report import FitReport
    from sfv_gym.logs.visits import read_visits

__all__ = ["FitReport", "encode_cards", "encode_users", "fit_world", "read_visits"]

__getattr__ = lazy_exports(
    __name__,
    {
        "FitReport": "report",
        "encode_cards": "encoding",
        "encode_users": "encoding",
        "fit_world": "fit",
        "read_visits": "visits",
    },
)
