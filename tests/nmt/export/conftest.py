import importlib.util

import pytest


@pytest.fixture(scope="session", autouse=True)
def _modules_cache(tmp_path_factory):
    """transformers copies an export's code there, and by default into the user's home."""
    with pytest.MonkeyPatch.context() as patch:
        if importlib.util.find_spec("transformers"):
            folder = str(tmp_path_factory.mktemp("modules"))
            patch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", folder)
        yield
