"""Firing and emitting, with no transport in it."""
