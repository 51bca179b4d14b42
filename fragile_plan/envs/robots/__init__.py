"""MuJoCo at native speed: Gymnasium's stock robots, and any model with a cost."""
