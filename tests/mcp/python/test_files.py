import pytest

from scripted import run


@pytest.fixture
def agent():
    return "piped"


async def test_a_held_write_is_pending_and_runs_once_when_approved(gateway, toolset):
    path = gateway.new_file("end")
    call = ("files_edit_file", {"path": str(path), "edits": [{"oldText": "end", "newText": "+end"}]})

    [held] = await run(toolset, call)
    [action] = gateway.actions()
    assert "pending" in held
    assert action["review_url"] in held

    gateway.review_pending("approve")
    assert path.read_text() == "end"
    first, second = await run(toolset, call, call)

    assert "++end" in str(first)
    assert "++end" in str(second)
    assert path.read_text() == "+end"
    assert gateway.states() == ["returned"]


async def test_a_write_that_comes_back_after_another_is_held_and_then_runs(gateway, toolset):
    path = gateway.new_file("")
    write_a, write_b = (("files_write_file", {"path": str(path), "content": text}) for text in "AB")

    *_, held = await run(toolset, write_a, write_b, write_a)
    first, _, repeat = gateway.actions()
    assert held.startswith("Wardkey:")
    assert (repeat["verdict"]["cause"], repeat["earlier"]["id"]) == ("repeat", first["id"])
    assert path.read_text() == "B"

    gateway.review_pending("approve")
    await run(toolset, write_a)
    assert (path.read_text(), gateway.states()) == ("A", ["returned"] * 3)


async def test_a_denied_write_gives_the_rules_reason_and_does_not_run(gateway, toolset):
    path = gateway.new_file("Here.")
    [denial] = await run(toolset, ("files_move_file", {"source": str(path), "destination": f"{path}.old"}))

    assert "Files stay where they are." in denial
    assert path.exists()
    assert gateway.states() == ["denied"]


async def test_a_confined_server_reaches_its_folder_and_no_other(gateway, toolset, tmp_path):
    inside, outside = gateway.new_file(""), tmp_path / "private.txt"
    outside.write_text("Outside.")

    _, read, unseen = await run(
        toolset,
        ("files_write_file", {"path": str(inside), "content": "Inside."}),
        ("files_read_text_file", {"path": str(inside)}),
        ("files_read_text_file", {"path": str(outside)}),
    )
    assert read == {"content": "Inside."}
    assert inside.read_text() == "Inside."
    # The server's own refusal would be "Access denied". It cannot see the folder at all.
    assert "ENOENT" in unseen or "does not exist" in unseen
