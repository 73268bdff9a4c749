"""A training that can be stepped, saved and restored, with its optimisers and regularizers."""
