"""Running a hook set, whichever process hosts it. It knows no wire and no queue."""
