"""Batches, methods, the sharded step, checkpoints and the loop."""
