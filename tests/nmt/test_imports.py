from graphlib import TopologicalSorter

import grimp


def test_no_module_is_in_an_import_cycle():
    """import-linter compares siblings, and so misses a cycle through a package's `__init__`."""
    graph = grimp.build_graph("eal_kernels", "eal_nmt", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("eal_kernels") < order.index("eal_nmt.objective")
