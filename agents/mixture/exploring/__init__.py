"""Which cards the agent shows."""
