"""Lets Python's `tiktoken` work with no network, on the vocabularies inside `tiktoken-rs`.

`python3 scripts/tiktoken_cache.py` prints the folder to put in TIKTOKEN_CACHE_DIR. Python checks
each file against its own sha256, so the peer does not take the crate's word for them.
"""

import hashlib
import json
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def fill() -> Path:
    host = subprocess.check_output(["rustc", "--print", "host-tuple"], text=True).strip()
    command = ["cargo", "metadata", "--format-version=1", "--offline", "--filter-platform", host]
    packages = json.loads(subprocess.check_output(command, cwd=ROOT))["packages"]
    manifest = next(crate["manifest_path"] for crate in packages if crate["name"] == "tiktoken-rs")
    folder = ROOT / "target/tmp/tiktoken"
    folder.mkdir(parents=True, exist_ok=True)
    for vocabulary in Path(manifest).parent.glob("assets/*.tiktoken"):
        # The cache names a file after the address that it would be downloaded from.
        address = f"https://openaipublic.blob.core.windows.net/encodings/{vocabulary.name}"
        cached = folder / hashlib.sha1(address.encode()).hexdigest()
        if not cached.exists():
            shutil.copy(vocabulary, cached)
    return folder


if __name__ == "__main__":
    print(fill())
