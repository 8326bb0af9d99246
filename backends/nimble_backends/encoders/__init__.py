"""Encoder models in PyTorch, for scoring and for training. Shapes: T packed tokens, N sequences, D hidden size."""
