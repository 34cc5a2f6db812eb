"""`delta-world audit`: the instances that no model solved, and the step that the models leave out."""
