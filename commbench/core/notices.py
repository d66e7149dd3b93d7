"""Messages from code that runs once for each board, point or batch."""

from functools import cache

from commbench.core.console import say


@cache
def say_once(message: str) -> None:
    """Print `message` on stderr, unless this process has printed it before."""
    say(message)
