"""Experiments: agents × settings × seeds, run in parallel, stored as they finish, and reported."""
