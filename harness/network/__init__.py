"""The radio channel, its faults, and roadside units."""
