"""Stands for a project that knows nothing of commbench: its own layout, data format and checkpoint."""
