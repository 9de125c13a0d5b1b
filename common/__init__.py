"""Plumbing that every other folder may use. It imports nothing of ours."""
