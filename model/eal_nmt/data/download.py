"""Public corpora, fetched and checked."""

import gzip
import hashlib
import zlib
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from eal_nmt.data.formats.lines import as_bytes, read_lines
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import naming_failures, write_whole
from eal_nmt.system.progress import say

MULTI30K_URL = "https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw"
_PUBLISHED_NAMES = {"test2016": "test_2016_flickr"}
# SHA-256 of each file's clean lines.
MULTI30K = {
    "train.de": "2c2b73fd2b548fbcde3a875e0a78d6ee94d498bfdee6bd3eae3945779e9ddf72",
    "train.en": "460a15fbd157e34a7a9957ee388c1ca247fe47af3ef25fb50442af6c274e0fc6",
    "train.fr": "5925a3c18f1587b6b54b87743106e6e8ab93618edb6f65d19eac0621f853a10d",
    "val.de": "660e09eb7e1da2f856ea13ee5ad3cf6d36b3d5b0b733c857e94c5747a3dfc660",
    "val.en": "1f2a23d992769b5b3d209b0a10dd0b77c08cceb1f20dfb97ed0aafa49d107227",
    "val.fr": "5304e444d842e962b2dda4d816b70b22a1765b15401642b7ca37a67477e708dc",
    "test2016.de": "4be6b5b3236b79c25475c6bb829800a7ce559e9ba7a1f6c2394fe4d40be46d16",
    "test2016.en": "399a4382932c1aadd3ceb9bef1008d388a64c76d4ae4e9d4728c6f4301cac182",
    "test2016.fr": "cb3160d69b002bb638e66cc7612fcd56cb0af82eadc9c142dedc438afb885ef6",
}
_MOST_BYTES = 2**24
_SECONDS_OF_SILENCE = 60


def download_multi30k(folder: Path, url: str = MULTI30K_URL) -> None:
    """Fetch the files that `folder` lacks. One that is there and differs is never replaced."""
    for name, digest in MULTI30K.items():
        if (folder / name).exists() and _digest(as_bytes(read_lines(folder / name))) != digest:
            raise UserError(f"{folder / name} exists and holds other text. Choose another --out.")
    with naming_failures(folder):
        folder.mkdir(parents=True, exist_ok=True)
    for name, digest in MULTI30K.items():
        if (folder / name).exists():
            continue
        part, language = name.split(".")
        address = f"{url.rstrip('/')}/{_PUBLISHED_NAMES.get(part, part)}.{language}.gz"
        say(f"fetching {address}")
        text = _fetch(address)
        if _digest(text) != digest:
            raise UserError(f"{address} is not the text that was expected: its checksum differs.")
        write_whole(folder / name, _clean(text))


def _fetch(address: str) -> bytes:
    try:
        with urlopen(address, timeout=_SECONDS_OF_SILENCE) as response, gzip.open(response) as file:
            return file.read(_MOST_BYTES)
    except (OSError, ValueError, EOFError, HTTPException, zlib.error) as error:
        raise UserError(
            f"cannot fetch {address}: {error}. The same command goes on from here, and --url names "
            "a mirror."
        ) from error


def _clean(text: bytes) -> bytes:
    # Some copies of the corpus end in a blank line.
    return text.rstrip(b"\n") + b"\n"


def _digest(text: bytes) -> str:
    return hashlib.sha256(_clean(text)).hexdigest()
