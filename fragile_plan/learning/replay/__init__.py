"""Replay memories, their records, and how to fill them from a swarm's tree."""
