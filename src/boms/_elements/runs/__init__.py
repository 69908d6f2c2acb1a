"""What a run wrote, and what it may replace."""
