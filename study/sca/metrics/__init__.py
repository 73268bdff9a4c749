"""Key rank, guessing entropy, traces needed, perceived information and the key's lead."""
