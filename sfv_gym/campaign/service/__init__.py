"""A campaign over HTTP.

request --> guard --> api --> groups --> ledger <-- learning, in a process of its own
"""

from sfv_gym.campaign.service.server import serve

__all__ = ["serve"]
