"""What a representation knows about space: a `Representation` in, scores and figures out."""

from typing import TYPE_CHECKING

from navprobe.common.lazy import lazy_exports

if TYPE_CHECKING:
    from navprobe.probes.analysis import Analysis as Analysis
    from navprobe.probes.analysis import analyse as analyse
    from navprobe.probes.array_file import read_recording as read_recording
    from navprobe.probes.callback import ProbeCallback as ProbeCallback
    from navprobe.probes.comparing.likeness import compare as compare
    from navprobe.probes.comparing.rvd_code import rvd_representation as rvd_representation
    from navprobe.probes.monitor import ProbeMonitor as ProbeMonitor
    from navprobe.probes.readers.nwb_reader import read_nwb as read_nwb
    from navprobe.probes.readers.pynapple_reader import from_pynapple as from_pynapple
    from navprobe.probes.representation import Representation as Representation

__getattr__, __all__ = lazy_exports(
    __name__,
    Analysis=".analysis",
    ProbeCallback=".callback",
    ProbeMonitor=".monitor",
    Representation=".representation",
    analyse=".analysis",
    compare=".comparing.likeness",
    from_pynapple=".readers.pynapple_reader",
    read_nwb=".readers.nwb_reader",
    read_recording=".array_file",
    rvd_representation=".comparing.rvd_code",
)
