"""The playing half of a round: episodes, with a guided swarm at every state."""
