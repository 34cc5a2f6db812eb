"""The task set `operations`. Each file is a family, and is found by being here."""
