"""The one fit loop, with its optimisers, regularizers and devices."""
