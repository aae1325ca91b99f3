"""What blocking calls share in a process, fairly between orgs: its memory and its time."""
