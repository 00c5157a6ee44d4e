"""Algorithms that treat all users alike: one file each."""
