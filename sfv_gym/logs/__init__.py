"""Reading logs, and fitting a short-video world to one."""

from typing import TYPE_CHECKING

from sfv_gym.lazy import lazy_exports

if TYPE_CHECKING:
    from sfv_gym.logs.encoding import encode_cards, encode_users
    from sfv_gym.logs.fit import fit_world
    from sfv_gym.logs.report import FitReport

__all__ = ["FitReport", "encode_cards", "encode_users", "fit_world"]

__getattr__ = lazy_exports(
    __name__,
    {
        "FitReport": "report",
        "encode_cards": "encoding",
        "encode_users": "encoding",
        "fit_world": "fit",
    },
)
