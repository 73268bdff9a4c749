"""What is done to traces before any method sees them, and again to new ones."""
