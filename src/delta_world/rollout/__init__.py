"""A model in an episode: chat formats, the episode loop and teachers."""
