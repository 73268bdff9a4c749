"""What makes a step fast on a CPU. Each is tested against plain torch."""
