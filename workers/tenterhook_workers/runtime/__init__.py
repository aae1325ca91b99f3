"""A worker: it takes batches through arq, runs their pairs and settles them."""
