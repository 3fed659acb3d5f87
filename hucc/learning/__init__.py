"""What surrounds an agent's learner: its engine, its batches, and the other ranks."""
