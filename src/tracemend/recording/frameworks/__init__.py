"""The recorder as each training framework expects it. A module imports its own framework."""
