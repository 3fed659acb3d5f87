"""What runs inside a job, from the frozen code."""
