"""An enrolled device: its credentials, its stored manifest, and remote updates."""
