"""Figures of analyses, and what TensorBoard shows besides scalars."""
