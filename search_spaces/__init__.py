"""The shipped search spaces. A file whose name starts with an underscore only holds shared ranges."""
