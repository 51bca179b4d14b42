"""Worker processes and Ray actors that run pure tasks, and repeat the ones that get lost."""
