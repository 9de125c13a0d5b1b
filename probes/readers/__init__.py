"""Readers that turn pynapple objects and NWB files into a `Representation`."""
