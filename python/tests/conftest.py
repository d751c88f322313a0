import importlib.util
import os

import pytest


@pytest.fixture
def torch_is_there():
    if importlib.util.find_spec("torch") is None:
        assert not os.environ.get("COLLCHECK_REQUIRE_TORCH"), (
            "COLLCHECK_REQUIRE_TORCH is set, and there is no PyTorch"
        )
        pytest.skip("this Python has no PyTorch")
