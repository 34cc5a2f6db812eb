"""YAML with every scalar left as text, and with limits on what its aliases can make of it."""

from collections.abc import Iterable
from typing import Any

import yaml

from delta_world.core.errors import UserError

MOST_BYTES = 1_000_000
"""Of the text, and again of its values with every alias written out."""
MOST_DEPTH = 32


def parse_yaml(content: str | bytes, source: str) -> Any:
    if len(content) > MOST_BYTES:
        raise UserError(f"{source} is larger than {MOST_BYTES:,} bytes.")
    try:
        return yaml.load(content, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f" (line {error.problem_mark.line + 1})" if error.problem_mark else ""
        fault = "cannot be read" if isinstance(error, _OverLimit) else "is not valid YAML"
        raise UserError(f"{source} {fault}: {error.problem}{line}.") from None
    except yaml.YAMLError:
        raise UserError(f"{source} is not UTF-8 text, or holds a control character.") from None
    except (ValueError, LookupError, AttributeError):  # PyYAML lets these out, as for `!!int many`.
        raise UserError(f"{source} is not valid YAML: a value does not fit its `!!` tag.") from None


def line_of(content: str | bytes, path: Iterable[str | int]) -> int:
    """The line of a value in valid YAML, by its keys and positions; or of as much of that path as there is."""
    node: Any = yaml.compose(content, _TextLoader)
    line = 1
    for step in path:
        if isinstance(node, yaml.MappingNode):
            found = [pair for pair in node.value if str(pair[0].value).lower() == str(step).lower()]
        else:
            found = [(item, item) for n, item in enumerate(node.value) if n == step and isinstance(item, yaml.Node)]
        if not found:
            break
        line, node = found[0][0].start_mark.line + 1, found[0][1]
    return line


class _OverLimit(yaml.MarkedYAMLError):
    pass


class _TextLoader(yaml.SafeLoader):
    """Leaves every scalar but null as text, for the setting's own type to read.

    YAML 1.1 would take `1e-6` for a string, `no` for false and `010` for 8.
    """

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, stream: str | bytes) -> None:
        super().__init__(stream)
        self._depth = 0
        self._expanded: dict[yaml.Node, tuple[int, int]] = {}
        """The size and the height of each finished node, with its aliases written out."""

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        event: Any = self.peek_event()
        mark = event.start_mark
        self._check(0, 1, mark)
        self._depth += 1
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if not isinstance(event, yaml.AliasEvent):
            self._expanded[node] = self._measure(node)
        elif node not in self._expanded:
            raise _OverLimit(problem=f"the alias *{event.anchor} is inside what it names", problem_mark=mark)
        self._check(*self._expanded[node], mark)
        return node

    def construct_scalar(self, node: Any) -> str:
        """JSON escapes an emoji as a surrogate pair, which PyYAML leaves in halves."""
        return str(super().construct_scalar(node)).encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    def _measure(self, node: yaml.Node) -> tuple[int, int]:
        if isinstance(node, yaml.ScalarNode):
            return len(node.value) + 1, 1
        children = node.value
        if isinstance(node, yaml.MappingNode):
            _check_keys(node)
            children = [child for pair in node.value for child in pair]
        measures = [self._expanded[child] for child in children]
        return 1 + sum(size for size, _ in measures), 1 + max((height for _, height in measures), default=0)

    def _check(self, size: int, height: int, mark: yaml.Mark) -> None:
        if self._depth + height > MOST_DEPTH:
            raise _OverLimit(problem=f"it is nested more than {MOST_DEPTH} deep", problem_mark=mark)
        if size > MOST_BYTES:
            raise _OverLimit(problem=f"its aliases expand to more than {MOST_BYTES:,} bytes", problem_mark=mark)


def _check_keys(mapping: yaml.MappingNode) -> None:
    seen = set()
    for key in (key for key, _ in mapping.value if isinstance(key, yaml.ScalarNode)):
        if key.value in seen:
            raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
        seen.add(key.value)
