"""Playing an episode: planners look ahead within a budget, and a root model decides."""
