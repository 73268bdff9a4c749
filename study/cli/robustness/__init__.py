"""How the robustness study is run and shown."""
