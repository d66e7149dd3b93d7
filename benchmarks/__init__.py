"""Speed and memory, each beside a baseline that is timed in the same run."""
