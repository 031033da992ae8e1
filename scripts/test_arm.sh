#!/usr/bin/env bash
# Runs the aarch64 release binary under qemu, and holds its answers against those of x86-64.
# Timings under emulation mean nothing, so every run is a `--verify`.
#
#   scripts/release.sh aarch64 && scripts/test_arm.sh [X86_RUNNER]
#
# On Debian it needs qemu-user-binfmt and libstdc++6-arm64-cross.
set -euo pipefail

# runner starts itself as its workers, so the kernel must hand aarch64 programs to qemu. Where it
# does not, as in a container, Linux 6.7 and later can be told to for this script alone.
formats=/proc/sys/fs/binfmt_misc
if [ ! -e "$formats/qemu-aarch64" ]; then
  register="mount -t binfmt_misc none $formats && cat /usr/lib/binfmt.d/qemu-aarch64.conf > $formats/register"
  exec unshare --map-root-user --mount sh -c "$register && exec \"\$@\"" sh "$0" "$@"
fi
cd "$(dirname "$0")/.."

x86=$(realpath "${1:-target/release/runner}")
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
tar --extract --file target/release-files/runner-linux-aarch64.tar.gz --directory "$work"
arm="$work/runner"

# qemu looks for every file under this folder first. The runtimes crash on the host's /proc/cpuinfo.
export QEMU_LD_PREFIX="$work/root"
mkdir -p "$QEMU_LD_PREFIX/proc"
ln -s /usr/aarch64-linux-gnu/lib "$QEMU_LD_PREFIX/lib"
for cpu in $(seq 0 $(($(nproc --all) - 1))); do
  printf 'processor\t: %s\nFeatures\t: fp asimd evtstrm crc32 cpuid\nCPU implementer\t: 0x41\n' "$cpu"
  printf 'CPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: 0xd08\nCPU revision\t: 3\n\n'
done > "$QEMU_LD_PREFIX/proc/cpuinfo"
export QEMU_CPU=cortex-a72 # that of a Raspberry Pi 4
"$arm" --version || { echo "help: install qemu-user-binfmt" >&2; exit 1; }

# These two have committed goldens, which were blessed on x86-64.
"$arm" specs/coral.toml --verify --threads 1,2 --out "$work/reports"
"$arm" specs/convert.toml --verify --out "$work/reports"

for spec in specs/arm/*.toml; do
  flags=(--verify --set "golden.path=$work/$(basename "$spec" .toml).json" --out "$work/reports")
  "$x86" "$spec" "${flags[@]}" --bless > /dev/null
  # Quantised language models need the CPU of a Raspberry Pi 5.
  [ "$spec" = specs/arm/llm.toml ] && cpu=cortex-a76 || cpu=$QEMU_CPU
  QEMU_CPU=$cpu "$arm" "$spec" "${flags[@]}" --strict
done

# On a Raspberry Pi 4 they are refused, with the reason.
refusal=$("$arm" specs/arm/llm.toml --verify --no-golden --only q8_0 --out "$work/reports" || true)
grep "dot-product instructions" <<< "$refusal"
echo "every answer on aarch64 agrees with x86-64's"
