"""Job arrays and their queues, the interface of a scheduler, and the true state of runs."""
