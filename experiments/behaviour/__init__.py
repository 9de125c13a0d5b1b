"""Behaviour tests: change the world of a trained agent, and see what it does."""
