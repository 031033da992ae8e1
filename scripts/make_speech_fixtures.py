"""Writes tests/fixtures/speech: what `s3tokenizer` gives, so that the tests need no PyTorch.

    python3 scripts/make_speech_fixtures.py FOLDER   # needs torch, s3tokenizer, soundfile

FOLDER holds two public recordings, which are not committed: `jfk.flac` and AISHELL-1's
`BAC009S0764W0121.wav`.

tokens.json   by variant, then recording: the ids, separated by spaces
mels.npz      by recording: `<name>.shape`, and `<name>`, every `<name>.step`-th value of the log-mel
weights.json  by variant, then initialiser: its name in the state_dict, and if it is transposed
audio/        a short file of each format
"""

from __future__ import annotations

import importlib
import json
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import make_s3
import numpy as np
import onnx
import s3tokenizer
import soundfile
import torch
import torchaudio

ROOT = Path(__file__).resolve().parent.parent
OUT = ROOT / "tests/fixtures/speech"
sys.path.append(str(ROOT / "tests/reference"))
sounds = importlib.import_module("sounds")

WINDOW, STRIDE, EDGE = 3000, 2600, 200  # in frames
DURATIONS = ["5", "15", "25", "30", "35", "56", "60"]
EDGES = ["0.0125625", "silence", "30.01"]  # the first is 201 samples: the package refuses 200
LOST = ["52.4", "55"]  # where the package loses audio
DROPPED = ["35", "56", "60"]
PUBLIC = ["jfk.flac", "BAC009S0764W0121.wav"]
# name: seconds, rate, channels, container, encoding
FORMATS = {
    "u8-8000.wav": (0.5, 8000, 1, "WAV", "PCM_U8"),
    "s16-22050-stereo.wav": (0.3, 22050, 2, "WAV", "PCM_16"),
    "s24-44100.wav": (0.25, 44100, 1, "WAV", "PCM_24"),
    "s32-16000-three.wav": (0.15, 16000, 3, "WAVEX", "PCM_32"),
    "f32-48000.wav": (0.2, 48000, 1, "WAV", "FLOAT"),
    "s16-48000-stereo.flac": (0.3, 48000, 2, "FLAC", "PCM_16"),
    "44100-stereo.mp3": (0.4, 44100, 2, "MP3", "MPEG_LAYER_III"),
    "22050-stereo.ogg": (0.4, 22050, 2, "OGG", "VORBIS"),
}


def decode(path: str) -> tuple[Any, int]:
    samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    return torch.from_numpy(samples.T), rate


def log_mel(path: Path) -> Any:
    # torchaudio's own decoder needs TorchCodec and FFmpeg.
    with mock.patch.object(torchaudio, "load", decode):
        return s3tokenizer.log_mel_spectrogram(str(path))


def quantize(model: Any, mel: Any) -> list[int]:
    return list(model.quantize(mel.unsqueeze(0), torch.tensor([mel.shape[1]]))[0][0].tolist())


def once_each(model: Any, mel: Any, step: int) -> list[int]:
    """Each moment's token, from the window that has it at least half an overlap from its start."""
    starts = range(0, mel.shape[1], STRIDE)
    windows = [quantize(model, mel[:, start : start + WINDOW]) for start in starts]
    owners = {frame: max(frame - EDGE, 0) // STRIDE for frame in range(0, mel.shape[1], step)}
    return [windows[owner][(frame - starts[owner]) // step] for frame, owner in owners.items()]


def dropped(model: Any, mel: Any, step: int) -> list[int]:
    starts = range(0, mel.shape[1] - WINDOW + 1, STRIDE)
    windows = [quantize(model, mel[:, start : start + WINDOW]) for start in starts]
    return list(s3tokenizer.merge_tokenized_segments(windows, 4, 100 // step)[: -2 * EDGE // step])


def tokens(model: Any, step: int, mels: dict[str, Any]) -> dict[str, str]:
    cases = {name: quantize(model, mels[name]) for name in DURATIONS + EDGES + PUBLIC}
    for name in ("35", "56", "60"):
        assert once_each(model, mels[name], step) == cases[name], name
    cases |= {name: once_each(model, mels[name], step) for name in LOST}
    cases |= {f"drop {name}": dropped(model, mels[name], step) for name in DROPPED}
    return {name: " ".join(map(str, ids)) for name, ids in cases.items()}


def places(model: Any, path: Path) -> dict[str, tuple[str, bool]]:
    found = {}
    graph = onnx.load(path).graph
    constants = [node.attribute[0].t for node in graph.node if node.op_type == "Constant"]
    for stored in [*graph.initializer, *(tensor for tensor in constants if tensor.name)]:
        values = onnx.numpy_helper.to_array(stored)
        (found[stored.name],) = [
            (name, transposed)
            for name, tensor in model.state_dict().items()
            for transposed in {False, values.ndim == 2}
            if np.array_equal(values.T if transposed else values, tensor.numpy())
        ]
    return found


def sampled(mels: dict[str, Any]) -> dict[str, Any]:
    arrays = {}
    for name, mel in mels.items():
        step = 1 if name in FORMATS else mel.numel() // 400 | 1
        arrays[name] = mel.numpy().ravel()[::step]
        arrays |= {f"{name}.step": step, f"{name}.shape": mel.shape}
    return arrays


def tone() -> Any:
    """The mean spectrum of `synthetic_seconds`, which does not depend on the noise's generator."""
    turns = 2 * np.pi * np.arange(60 * sounds.RATE) / sounds.RATE
    noise = np.random.RandomState(0).standard_normal(len(turns))
    samples = 0.5 * np.sin(440 * turns) + 0.3 * np.sin(880 * turns) + 0.1 * noise
    return s3tokenizer.log_mel_spectrogram(torch.tensor(samples).float()).mean(dim=1).numpy()


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    torch.set_num_threads(1)
    (OUT / "audio").mkdir(parents=True, exist_ok=True)
    mels = {name: log_mel(Path(sys.argv[1], name)) for name in PUBLIC}
    with tempfile.TemporaryDirectory() as folder:
        for name in [*DURATIONS, *EDGES, *LOST, "fading"]:
            sounds.record(Path(folder, "sound.wav"), name)
            mels[name] = log_mel(Path(folder, "sound.wav"))
    for name, (seconds, rate, channels, container, encoding) in FORMATS.items():
        samples = np.stack([sounds.babble(seconds, rate, 1 + n) for n in range(channels)], axis=1)
        soundfile.write(OUT / "audio" / name, samples, rate, encoding, format=container)
        mels[name] = log_mel(OUT / "audio" / name)
    np.savez_compressed(OUT / "mels.npz", tone=tone(), **sampled(mels))

    expected, weights = {}, {}
    for variant, sizes in make_s3.TINY.items():
        path = ROOT / f"specs/assets/s3/speech_tokenizer_{variant}.onnx"
        model = make_s3.build(variant, sizes)
        model.init_from_onnx(str(path))
        expected[variant] = tokens(model, 2 if variant == "v1" else 4, mels)
        weights[variant] = places(model, path)
    (OUT / "tokens.json").write_text(json.dumps(expected, indent=1) + "\n")
    (OUT / "weights.json").write_text(json.dumps(weights) + "\n")


if __name__ == "__main__":
    main()
