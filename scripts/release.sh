#!/usr/bin/env bash
# Builds the release files into target/release-files: for each architecture a wheel and an archive
# of the same binary, which need glibc 2.28, and their checksums. It publishes nothing.
#
#   scripts/release.sh [x86_64] [aarch64]
#
# It needs Rust with each architecture's standard library (`rustup target add`), and Python with
# pip. Zig, from pip, compiles the C code and links.
set -euo pipefail
cd "$(dirname "$0")/.."

[ $# -gt 0 ] || set -- x86_64 aarch64
tools="$PWD/target/release-tools"
out="$PWD/target/release-files"
if [ ! -e "$tools/installed" ]; then
  PIP_REQUIRE_VIRTUALENV=0 python3 -m pip install --quiet --upgrade --target "$tools" \
    maturin==1.17.0 ziglang==0.15.2
  touch "$tools/installed"
fi

mkdir -p "$out"
for architecture in "$@"; do
  rm -f "$out"/*"$architecture"*
  PYTHONPATH="$tools" "$tools/bin/maturin" build --zig --compatibility manylinux_2_28 \
    --release --target "$architecture-unknown-linux-gnu" --out "$out"

  unpacked=$(mktemp -d)
  python3 -m zipfile --extract "$out"/*"$architecture".whl "$unpacked"
  install -m 755 "$unpacked"/*.data/scripts/runner "$unpacked/runner"
  tar --create --gzip --owner=0 --group=0 --file "$out/runner-linux-$architecture.tar.gz" \
    LICENSE --directory "$unpacked" runner
  rm -r "$unpacked"
done

cd "$out"
sha256sum -- *.whl *.tar.gz | tee SHA256SUMS
