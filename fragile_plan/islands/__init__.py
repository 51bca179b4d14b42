"""Several swarms that search apart, and now and then exchange their best walkers."""
