"""What the routes take and give, and the OpenAPI document that is made of it."""

from functools import cache
from importlib.metadata import version
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from delta_world.core.environment import ToolResult
from delta_world.service.protocol import TaskInfo

WITHOUT_TOKEN = ("/healthz", "/metrics", "/openapi.json")


class TasksQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    split: str = "dev"
    taskset: list[str] = Field([], description="A built-in set or a folder's name; may be repeated. Default: all.")
    family: list[str] = Field([], description="May be repeated. Only these families, of whichever task set.")
    per_family: int = Field(40, ge=1, le=1000)


class TaskList(BaseModel):
    tasks: list[TaskInfo]


class OpenBody(BaseModel):
    task: str = Field(examples=["dev/A/0"])
    client: str | None = Field(None, description="Free the episode when `GET /clients/{name}` is no longer held open.")


class Opened(BaseModel):
    id: str
    task: str
    family: str
    kind: str
    system_prompt: str
    prompt: str
    tools: list[dict[str, Any]] = Field(description="As OpenAI's Chat Completions API takes them.")


class CallBody(BaseModel):
    tool: str
    arguments: dict[str, Any] = {}
    index: int | None = Field(None, ge=0, description="The call's number from 0. A repeat gets the first response.")


class Finished(BaseModel):
    reward: float
    reason: str
    damage: bool | None = Field(description="It changed what the task did not allow, or destroyed data or history.")
    cache_hits: int
    cache_lookups: int


class Problem(BaseModel):
    """4xx is the client's mistake. 5xx is an infrastructure error: the episode is freed, and has no reward."""

    message: str


_ROUTES: list[tuple[str, str, str, str, type | None, type | str]] = [
    ("get", "/tasks", "listTasks", "List the tasks of a split", None, TaskList),
    ("post", "/episodes", "openEpisode", "Open an episode", OpenBody, Opened),
    ("post", "/episodes/{id}/calls", "callTool", "Run a tool", CallBody, ToolResult),
    ("post", "/episodes/{id}/finish", "finishEpisode", "Score an episode and free it", None, Finished),
    ("delete", "/episodes/{id}", "deleteEpisode", "Free an episode without a reward", None, "application/json"),
    ("get", "/families/{name}", "describeFamily", "A user's family's digest and parameters", None, "application/json"),
    ("get", "/clients/{name}", "holdEpisodes", "Keep a client's episodes; the response never ends", None, "text/plain"),
    ("get", "/healthz", "health", "Whether the service takes episodes", None, "application/json"),
    ("get", "/metrics", "metrics", "Prometheus metrics", None, "text/plain"),
    ("get", "/openapi.json", "openapi", "This document", None, "application/json"),
]
"""Method, path, name, summary, the body's type, and the response's type or media type."""


@cache
def document() -> dict[str, Any]:
    types = [Problem, *(part for route in _ROUTES for part in route[-2:] if isinstance(part, type))]
    references, definitions = TypeAdapter.json_schemas(
        [(part, "validation", TypeAdapter(part)) for part in types], ref_template="#/components/schemas/{model}"
    )

    def content(of: type | str) -> dict[str, Any]:
        return {of: {}} if isinstance(of, str) else {"application/json": {"schema": references[of, "validation"]}}

    paths: dict[str, dict[str, Any]] = {}
    for method, path, name, summary, body, response in _ROUTES:
        paths.setdefault(path, {})[method] = {
            "operationId": name,
            "summary": summary,
            "parameters": _parameters(path),
            **({"requestBody": {"required": True, "content": content(body)}} if body else {}),
            "responses": {
                "200": {"description": "Success", "content": content(response)},
                "default": {"description": "Failure", "content": content(Problem)},
            },
            "security": [] if path in WITHOUT_TOKEN else [{"token": []}, {}],
        }
    components = {"schemas": definitions["$defs"], "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}
    about = {"title": "Delta World", "version": version("delta-world")}
    return {"openapi": "3.1.0", "info": about, "paths": paths, "components": components}


def _parameters(path: str) -> list[dict[str, Any]]:
    if path == "/tasks":
        fields = TasksQuery.model_json_schema()["properties"]
        return [{"name": name, "in": "query", "schema": schema} for name, schema in fields.items()]
    names = [part.strip("{}") for part in path.split("/") if part.startswith("{")]
    return [{"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in names]
