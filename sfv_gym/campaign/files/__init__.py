"""The tables that a campaign reads and writes, and the ids in them."""
