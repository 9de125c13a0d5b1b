"""An agent that learns a map from its own transitions, with no reward."""
