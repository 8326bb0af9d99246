"""Backends: what turns token ids into candidate logits. The core loads them by name."""
