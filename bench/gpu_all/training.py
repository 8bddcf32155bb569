"""`eal train` on the demo's corpus, from raw text: `python -m bench.gpu_all.training FOLDER`."""

import sys
from pathlib import Path

from eal_nmt import cli
from eal_nmt.data import synthetic


def main(folder: Path) -> int:
    sizes = {"train": 10_000, "valid": 200, "test": 200}
    synthetic.write_corpus(folder, sizes)
    arguments = ["train", "--recipe", "demo", "--out", str(folder / "run")]
    for name in sizes:
        arguments += [f"--{name}", str(folder / f"{name}.src"), str(folder / f"{name}.tgt")]
    return cli.main(arguments)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
