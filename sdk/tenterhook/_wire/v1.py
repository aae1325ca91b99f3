"""What both ends of `tenterhook.v1.HookService` know besides its messages."""

SERVICE = "tenterhook.v1.HookService"
DENIAL_KEY = "tenterhook-denial-bin"
MAX_EVENTS = 1000
