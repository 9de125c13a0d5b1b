"""Furnished rooms, drawn by a ray caster that needs no display. They are not AI2-THOR."""
