"""What every computation runs on: machines, particle clouds, cores, seeds and metering."""
