"""The encoder of tiled runs of format 2, taught or not. Fixed rules and votes choose among its cells."""

from probvc.runs.retired.voting.encoder import VotingEncoder

__all__ = ["VotingEncoder"]
