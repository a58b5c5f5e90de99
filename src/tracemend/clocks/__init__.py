"""How far each rank's clock is from the reference."""
