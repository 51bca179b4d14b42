"""Models propose each walker's action, and samplers the number of steps to hold it for."""
