"""The shipped search spaces. Files that start with an underscore hold shared ranges."""
