import shutil
import subprocess
import sys

from numba.core import caching

from eal_nmt.alignment.statistical import compiling

CALLER = """
from callee import value
from compiling import compiled
@compiled
def caller(): return value()
print(caller(), sum(caller.stats.cache_hits.values()))
"""
CALLEE = "from compiling import compiled\n@compiled\ndef value(): return {}\n"


def test_a_change_in_any_file_of_the_folder_gives_new_machine_code(tmp_path):
    shutil.copy(compiling.__file__, tmp_path)
    (tmp_path / "caller.py").write_text(CALLER)
    results = []
    for value in (1, 1, 22):
        (tmp_path / "callee.py").write_text(CALLEE.format(value))
        results.append(subprocess.check_output([sys.executable, tmp_path / "caller.py"], text=True))
    assert results == ["1 0\n", "1 1\n", "22 0\n"]


def test_with_no_writable_folder_a_function_is_compiled_without_a_cache(monkeypatch):
    def refuse(locator):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    function = compiling.compiled(lambda: 7)
    assert (function(), function.stats.cache_path) == (7, None)
