"""The swarm and its parts: selection, values, restarts, and the presets that build them."""
