import pytest
from fleet import Fleet


@pytest.fixture
def fleet(request):
    with Fleet(*request.param) as started:
        yield started
