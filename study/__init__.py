"""Studies of how a network's capacity and its amount of data decide what it learns."""

__version__ = "0.2.0"
