"""The ways to build a `Scene`: points, dumps, photographs and meshes."""
