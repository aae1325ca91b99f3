"""Loading a hooks file, and the policies of a tenterhook.toml."""
