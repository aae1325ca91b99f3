"""The order of the points around a model call and a tool call."""
