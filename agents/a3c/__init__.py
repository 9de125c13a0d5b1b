"""Asynchronous advantage actor-critic (Mnih et al. 2016), as Zhu et al. 2017 used it."""
