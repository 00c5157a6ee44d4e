"""Short videos: which cards should each user get? Each module is public."""
