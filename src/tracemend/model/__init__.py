"""What all packages share: findings, errors, units, table schemas and the worker pool."""
