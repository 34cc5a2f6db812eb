"""A Databricks-style workspace on Spark Connect and Delta Lake. It knows nothing of models."""
