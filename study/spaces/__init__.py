"""Search spaces: their TOML files, and drawing models from them."""
