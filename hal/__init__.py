"""What a robot is: device interfaces, SI values, the rig description, the clock and the errors."""
