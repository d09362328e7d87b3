import os

import pytest

from door import Door, Shop

os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")


@pytest.fixture(scope="session")
def door(tmp_path_factory):
    with Door(tmp_path_factory.mktemp("door")) as door:
        yield door


@pytest.fixture(scope="session")
def strict_door(tmp_path_factory):
    with Door(tmp_path_factory.mktemp("strict"), "strict = true") as door:
        yield door


@pytest.fixture
def shop(door):
    return Shop(door)


@pytest.fixture
def strict(strict_door):
    return Shop(strict_door)
