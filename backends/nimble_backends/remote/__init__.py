"""Backends that send token ids to an inference engine: vLLM, SGLang or llama.cpp."""
