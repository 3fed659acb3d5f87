"""The replay buffer's settings, item layouts and public class, and the dataset file format."""
