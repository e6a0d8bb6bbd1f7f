import pytest

from .values import close_earlier_spools


@pytest.fixture(autouse=True)
def close_spools():
    yield
    close_earlier_spools()
