"""The standard rivals: one mean a card, or one ridge regression a card."""
