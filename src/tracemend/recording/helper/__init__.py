"""The process beside each rank that mends, splits and publishes its windows, and shakes hands."""
