"""A campaign over HTTP: request --> guard --> api --> groups --> ledger <-- learning."""

from sfv_gym.campaign.service.server import serve as serve
