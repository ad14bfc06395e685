from pathlib import Path

import pytest


@pytest.fixture(scope="module", params=sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda folder: folder.name)
def release(request):
    return request.param
