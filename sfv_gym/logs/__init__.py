"""Reading logs, and fitting a short-video world to one."""

from sfv_gym.lazy import lazy_exports

__getattr__ = lazy_exports(__name__, {})
