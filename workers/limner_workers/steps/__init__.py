"""A job's way through one delivery: call, checkpoint, store, release."""
