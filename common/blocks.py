"""Working through many rows in bounded memory."""


def row_blocks(count: int, size: int) -> list[slice]:
    """Slices of up to `size` rows, which cover `count` rows in order."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
