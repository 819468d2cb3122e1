"""Road travel times, spread between vehicles by short-range broadcast."""
