"""Search over settings and architectures. The samplers and the pruner work in any Optuna study."""

from cifarlab.tuning.evolution import EvolutionSampler
from cifarlab.tuning.hurdles import HurdlePruner
from cifarlab.tuning.samplers import NoRepeats, RandomSearch

__all__ = ["EvolutionSampler", "HurdlePruner", "NoRepeats", "RandomSearch"]
