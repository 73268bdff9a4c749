"""How the side-channel study is run and shown."""
