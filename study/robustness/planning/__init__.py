"""From a request to a checked plan: spaces, images, settings and study.json."""
