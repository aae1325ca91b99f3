"""Conversations that travel as changes: only new messages go to the hooks, and only new rewrites come back."""
