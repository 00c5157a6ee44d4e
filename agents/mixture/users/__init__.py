"""What is known of the users: the sides of their tastes, and their segments."""
