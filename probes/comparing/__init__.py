"""Two codes side by side: rows matched by pose, and how alike their geometries are."""
