"""Running a robot: processes, operator controls, recording and evaluation."""
