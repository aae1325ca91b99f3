"""What a conversation looks like, in the shapes of Chat Completions, Responses and Anthropic Messages."""
