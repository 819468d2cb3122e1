"""The fleet's office: enrollment, the manifest, rollouts and the fleet page."""
