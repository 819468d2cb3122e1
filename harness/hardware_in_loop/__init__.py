"""Hardware-in-the-loop simulation: a real-time fleet that a real device can join."""
