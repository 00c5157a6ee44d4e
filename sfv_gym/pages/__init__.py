"""What every report shares: one base page, and one way to draw."""
