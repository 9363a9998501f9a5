"""Where tasks run, the memory budget, the work store and progress."""
