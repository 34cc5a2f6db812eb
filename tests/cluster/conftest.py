import os
import re
from pathlib import Path

import pytest
import yaml
from clusters import Namespace, needed, until

from delta_world.cluster import status


class Site(Namespace):
    """A namespace whose pods really run."""

    def __init__(self):
        super().__init__()
        self._values = [f"image.registry={needed('DELTA_WORLD_TEST_REGISTRY')}"]
        self.given = {}
        """The values that this cluster needs, such as a storage class."""
        if file := os.environ.get("DELTA_WORLD_TEST_VALUES"):
            self._values.append(f"--values={file}")
            self.given = yaml.safe_load(Path(file).read_bytes())

    def install(self, release, *values):
        return super().install(release, *values, *self._values)

    def wait(self, condition):
        return until(condition, timeout_s=1800, every_s=2)

    def await_line(self, release, pattern):
        """Wait for the trainer to print this."""

        def found():
            ended, log = status.has_ended(self.job(release)), self.log(release)
            assert re.search(pattern, log) or not ended, log
            return re.search(pattern, log)

        return self.wait(found)

    def await_end(self, release, outcome="Complete", component="trainer"):
        """Gives the Job's log."""
        self.wait(lambda: status.has(self.job(release, component), "Complete", "Failed"))
        print(log := self.log(release, component))
        assert status.has(self.job(release, component), outcome)
        return log

    def add_volumes(self, parent, count=6):
        """For a one-node cluster that provisions none."""
        for index in range(count):
            path = parent / f"{self.name}-{index}"
            path.mkdir(parents=True)
            path.chmod(0o777)
            spec = {"capacity": {"storage": "1Ti"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": str(path)}}
            metadata = {"name": path.name}
            self.create_outside({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec})


@pytest.fixture(scope="module")
def site():
    with Site() as namespace:
        if folder := os.environ.get("DELTA_WORLD_TEST_VOLUMES"):
            namespace.add_volumes(Path(folder))
        yield namespace
