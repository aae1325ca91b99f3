"""Settings, tenterhook.toml, and loading and reloading the hooks."""
