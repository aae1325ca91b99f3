"""What every other room speaks of: points, events, payload values and their limits."""
