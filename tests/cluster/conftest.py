import pytest

from nodes import POLICY, Cluster
from outside import Outside
from postgres import Postgres


@pytest.fixture(scope="session")
def postgres():
    """One that no test harms."""
    with Postgres() as postgres:
        yield postgres.start()


@pytest.fixture
def own_postgres():
    """One that is not started yet."""
    with Postgres() as postgres:
        yield postgres


@pytest.fixture
def cluster(tmp_path_factory):
    """Makes clusters, and stops them afterward."""
    made = []

    def make(database, config=POLICY):
        made.append(Cluster(tmp_path_factory.mktemp("cluster"), database, config))
        return made[-1]

    yield make
    for own in made:
        own.stop()


@pytest.fixture(params=["sqlite", "postgres"])
def new_database(request):
    return request.getfixturevalue("postgres").new_database if request.param == "postgres" else lambda: None


@pytest.fixture
def outside():
    with Outside() as server:
        yield server
