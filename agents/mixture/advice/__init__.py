"""What a model tells its users: scores and sets, how far to trust them, and segments."""
