"""Live and historical traffic for Valhalla 3, whose tiles are read directly."""
