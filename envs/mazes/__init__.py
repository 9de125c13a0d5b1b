"""Mazes: drawn in text or made from a seed, and seen through a row of rays."""
