"""From a request to a checked plan: spaces, traces, settings and study.json."""
