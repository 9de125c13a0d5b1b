"""Size limits. Input beyond them is refused before memory is allocated for it."""

from navprobe.common.errors import InputError

MAX_STATES = 500_000  # over all the scenes of one env
MAX_FEATURE_VALUES = 10**9  # states x features: 4 GB
MAX_ROUTES = 50_000_000  # (state, goal) pairs
MAX_WORLDS = 2_500
MAX_MAZE_SIDE = 301  # cells
MAX_POINTS = 2_000
MAX_IMAGE_SIDE = 4_096  # pixels
MAX_PIXEL_BYTES = 4 * 10**9  # the table behind observation="pixels"
MAX_ENVS = 1_000_000
MAX_WIDTH, MAX_DEPTH = 16_384, 64  # of the built-in networks
MAX_PROBE_ROWS = 2_000_000
MAX_PROBE_VALUES = 5 * 10**8  # rows x units
MAX_MAP_SIDE = 200  # a rate map has up to the square of this many bins
MAX_ARRAY_BYTES = 16 * 10**9  # an .npz, unpacked
MAX_STORED_DISTANCE_STATES = 4_000  # larger dumps are written without the all-pairs matrix


def require_within(count: int, limit: int, what: str, remedy: str) -> None:
    if count > limit:
        raise InputError(f"{count:,} {what} is over the limit of {limit:,}; {remedy}")


def require_table_fits(n_states: int, n_features: int) -> None:
    require_within(n_states, MAX_STATES, "states", "use a coarser grid or fewer scenes")
    require_within(
        n_states * n_features, MAX_FEATURE_VALUES, "feature values", "use fewer states or features"
    )
