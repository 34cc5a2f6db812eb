"""An episode's Python: a confined process whose only way to Spark is through the service.

`kernels`, `parent` and `proxy` run in the service. `preload`, `interpreter` and `client` run in the kernels.
"""
