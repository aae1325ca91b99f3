"""Firing the events of recorded conversations, and reporting on them."""
