"""Job arrays, their frozen code and queues, the scheduler interface, and the true state of runs."""
