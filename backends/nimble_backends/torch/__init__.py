"""The torch backend, for CPUs and NVIDIA GPUs.

Shapes: T new tokens in a pass, P past tokens, K = P + T keys, R readouts, D hidden size, H heads, Hkv key heads,
G = H / Hkv, d head size, L layers of one kind. Recurrent layers add C convolution channels, W inputs of history,
E entry states, S saved states, and N chunks of at most c tokens.
"""
