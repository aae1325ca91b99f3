"""The queue in Redis: its keys, its Lua, both of its ends, and the dead letters."""
