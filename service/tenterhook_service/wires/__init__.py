"""Each way in. A wire turns bytes into the front end's types, and its errors into statuses."""
