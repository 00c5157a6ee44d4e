"""What `status` reports: the lift with its interval, the advice, and the page."""
