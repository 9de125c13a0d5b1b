"""The agent interface, networks, A3C, the quasimetric learner, the SB3 baselines and evaluation."""

from typing import TYPE_CHECKING

from navprobe.common.lazy import lazy_exports

if TYPE_CHECKING:
    from navprobe.agents.a3c.algorithm import A3C as A3C
    from navprobe.agents.baselines import make_baseline as make_baseline
    from navprobe.agents.evaluation import evaluate as evaluate
    from navprobe.agents.evaluation import reference_scores as reference_scores
    from navprobe.agents.extractor import SiameseExtractor as SiameseExtractor
    from navprobe.agents.interface import Agent as Agent
    from navprobe.agents.interface import Decision as Decision
    from navprobe.agents.networks.base import Network as Network
    from navprobe.agents.networks.base import PerScene as PerScene
    from navprobe.agents.networks.gru import GruNetwork as GruNetwork
    from navprobe.agents.networks.match import MatchNetwork as MatchNetwork
    from navprobe.agents.networks.siamese import SiameseNetwork as SiameseNetwork
    from navprobe.agents.quasimetric.algorithm import Quasimetric as Quasimetric

__getattr__, __all__ = lazy_exports(
    __name__,
    A3C=".a3c.algorithm",
    Agent=".interface",
    Decision=".interface",
    GruNetwork=".networks.gru",
    MatchNetwork=".networks.match",
    Network=".networks.base",
    PerScene=".networks.base",
    Quasimetric=".quasimetric.algorithm",
    SiameseExtractor=".extractor",
    SiameseNetwork=".networks.siamese",
    evaluate=".evaluation",
    make_baseline=".baselines",
    reference_scores=".evaluation",
)
