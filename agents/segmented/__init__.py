"""Algorithms that find segments of users with different preferences."""
