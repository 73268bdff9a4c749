"""The side-channel networks: their shapes, how they are built and stored, and what they cost."""
