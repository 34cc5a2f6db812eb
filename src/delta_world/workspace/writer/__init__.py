"""Write a fixture's table straight to disk, as the Parquet files and Delta log that Spark would have left.

Spark takes a second or two a commit and names its files at random. This takes milliseconds, and gives the same
files on every machine. The tests compare its tables with those that Spark wrote.
"""

from delta_world.workspace.writer.data_files import vector_file
from delta_world.workspace.writer.log import write_table

__all__ = ["vector_file", "write_table"]
