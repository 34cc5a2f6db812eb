"""Find the sampler setting that corrupts rollouts, by short real runs from one S0."""

from delta_world.preflight.diagnose.ablation import diagnose
from delta_world.preflight.diagnose.launch import Launch
from delta_world.preflight.diagnose.rows import STUDY_ROWS, Row, parse_row

__all__ = ["STUDY_ROWS", "Launch", "Row", "diagnose", "parse_row"]
