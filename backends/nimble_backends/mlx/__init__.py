"""The MLX backend, for Apple Silicon, on the layers of mlx-lm.

Shapes: B branches in a batch, T tokens, D hidden size, Hkv key heads, d head size, L layers of one kind.
"""
