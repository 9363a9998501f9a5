"""From raw droplets to clean cells."""
