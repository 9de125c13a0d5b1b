"""The figures and numbers of Muryy et al., made again."""
