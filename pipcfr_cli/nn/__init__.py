"""Layers and losses with a member axis: K networks side by side, as one batched weight tensor."""
