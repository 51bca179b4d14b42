"""Two-player, zero-sum games, and how a swarm plans in one."""
