"""The encoder of taught runs, and of tiled runs of format 2. Fixed rules and votes choose among its cells.

Only `teach` and the loader use it. A run that has it takes no ascent on the joint.
"""

from probvc.runs.retired.voting.encoder import VotingEncoder

__all__ = ["VotingEncoder"]
