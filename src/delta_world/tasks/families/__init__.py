"""One module a task family. Each defines `FAMILY`, and the catalog finds it there."""
