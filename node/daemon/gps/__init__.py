"""Live position sources."""
