"""The view layer, what a network on top of it is given, and the networks that come built in."""
