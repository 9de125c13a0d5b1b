"""The command line: one module for each command, and the work that joins agents and probes."""
