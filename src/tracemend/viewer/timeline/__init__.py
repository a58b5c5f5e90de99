"""What the page's timeline asks for. Its cost follows pixels, not events."""
