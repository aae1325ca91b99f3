"""Declaring hooks: the decorators, their options, policies, and the frozen set that they make."""
