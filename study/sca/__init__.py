"""Side-channel analysis: AES, leakage models, networks, key ranking and the verdict."""
