"""Single units: their maps, their scores as the field defines them, and what chance gives."""
