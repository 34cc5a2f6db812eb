import aiohttp
import pytest

from delta_world.core.errors import UserError
from delta_world.service.protocol import MAX_BODY_BYTES
from delta_world.tasks import get_task


@pytest.fixture
async def http(service_url):
    async with aiohttp.ClientSession(service_url) as session:
        yield session


@pytest.fixture
async def episode(http):
    _, opened = await post(http, "/episodes", {"task": "dev/E/0"})
    yield f"/episodes/{opened['id']}"
    await http.delete(f"/episodes/{opened['id']}")


async def post(http, path, body=None):
    async with http.post(path, json=body) as response:
        return response.status, await response.json()


def query(text, **more):
    return {"tool": "run_sql", "arguments": {"query": text}, **more}


async def test_an_episode_from_start_to_finish(http):
    status, opened = await post(http, "/episodes", {"task": "dev/E/0"})
    assert (status, opened["prompt"]) == (200, get_task("dev/E/0").prompt)
    assert [tool["function"]["name"] for tool in opened["tools"]] == ["run_sql", "run_python", "submit"]
    path = f"/episodes/{opened['id']}"
    answer = {"observation": "one\n1", "error": False, "done": False}
    assert await post(http, f"{path}/calls", query("SELECT 1 one")) == (200, answer)
    _, submitted = await post(http, f"{path}/calls", {"tool": "submit", "arguments": {"answer": -1}})
    assert submitted["done"]
    assert (await post(http, f"{path}/calls", query("SELECT 1")))[0] == 409
    status, verdict = await post(http, f"{path}/finish")
    assert (status, verdict["reward"]) == (200, 0) and "not '-1'" in verdict["reason"]
    assert (await post(http, f"{path}/finish"))[0] == 404


@pytest.mark.parametrize(
    "body",
    [
        query("SELEC"),
        query("SELECT '\0' + `"),
        query("(" * 5000),
        query(7),
        {"tool": "run_sql", "arguments": {}},
        {"tool": "drop", "arguments": {}},
    ],
)
async def test_the_agents_mistakes_are_answers(http, episode, body):
    status, answer = await post(http, f"{episode}/calls", body)
    assert (status, answer["error"], answer["done"]) == (200, True, False)
    assert answer["observation"].startswith("Error")


@pytest.mark.parametrize(
    ("data", "status", "cause"),
    [
        (b"{", 400, "Invalid JSON"),
        (b"\xff", 400, "Invalid JSON"),
        (b"[]", 400, "object"),
        (b"{}", 400, "task: Field required"),
        (b'{"task": "dev/Z/0"}', 400, "Z"),
        (b'{"task": "test/A/0"}', 400, "test-ood-hard"),
        (b" " * (MAX_BODY_BYTES + 1), 413, str(MAX_BODY_BYTES)),
    ],
    ids=lambda value: repr(value)[:20],
)
@pytest.mark.filterwarnings("ignore::ResourceWarning")
async def test_a_bad_request_names_its_cause(http, data, status, cause):
    async with http.post("/episodes", data=data) as response:
        assert response.status == status
        assert cause in (await response.json())["message"]


async def test_a_call_sent_again_with_its_index_does_not_run_again(http, episode):
    first = await post(http, f"{episode}/calls", query("CREATE SCHEMA once", index=0))
    assert await post(http, f"{episode}/calls", query("CREATE SCHEMA once", index=0)) == first
    assert not first[1]["error"]
    assert (await post(http, f"{episode}/calls", query("SELECT 1", index=2)))[0] == 409


async def test_a_deleted_episode_is_gone(http, episode):
    assert (await http.delete(episode)).status == 200
    assert (await post(http, f"{episode}/calls", query("SELECT 1")))[0] == 404


async def test_health(http):
    assert (await http.get("/healthz")).status == 200


async def test_the_client_passes_a_refusal_on(environment):
    with pytest.raises(UserError, match="dev/A/x"):
        await environment.open("dev/A/x")
