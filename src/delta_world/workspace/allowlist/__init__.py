"""What an episode may ask of Spark. Whatever is not listed here is refused."""
