"""The `s3tokenizer` package on PyTorch, through its own `quantize`, long audio included.

files.model: an ONNX file, of any size, whose name or `variant` says which model it is.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import runner_worker

WINDOW, STRIDE = 3000, 2600  # in frames; the package fixes both
HEAD = 64


def variant_of(cell: runner_worker.Cell) -> str:
    if cell.input.get("variant"):
        return str(cell.input["variant"])
    name = Path(cell.files["model"]).stem
    found = re.search(r"(v1|v1_25hz|v2|v2_25hz|v3|v3_25hz)$", name)
    if not found:
        raise ValueError(f"`{name}` does not end with a variant: set `variant`")
    return f"{found[1]}_25hz" if found[1] in ("v2", "v3") else found[1]


def build(variant: str, path: str) -> Any:
    """The package's `load_model` knows only the published size."""
    import s3tokenizer
    from s3tokenizer import model, model_v2

    if variant == "v3_25hz" and not hasattr(s3tokenizer, "onnx2torch_v3"):
        raise runner_worker.Unavailable("v3_25hz needs: pip install 's3tokenizer>=0.3'")
    read = s3tokenizer.onnx2torch_v3 if variant == "v3_25hz" else s3tokenizer.onnx2torch
    weights = read(path)
    width, mels, _ = weights["encoder.conv1.weight"].shape
    sizes = {
        "n_mels": mels,
        "n_audio_state": width,
        "n_audio_head": width // HEAD,
        "n_audio_layer": sum(name.endswith(".attn.query.weight") for name in weights),
    }
    name = f"speech_tokenizer_{variant}"
    if variant == "v3_25hz":
        config = s3tokenizer.model_v3.ModelConfigV3(**sizes)
        tokenizer = s3tokenizer.model_v3.S3TokenizerV3(name, config)
    elif variant == "v2_25hz":
        tokenizer = model_v2.S3TokenizerV2(name, model_v2.ModelConfig(**sizes))
    else:
        sizes["n_audio_ctx"] = len(weights["encoder.positional_embedding"])
        sizes["n_codebook_size"] = len(weights["quantizer._codebook.embed"])
        tokenizer = model.S3Tokenizer(name, model.ModelConfig(**sizes))
    tokenizer.load_state_dict(weights, strict=True)
    return tokenizer.eval()


def load(cell: runner_worker.Cell) -> Callable[[], Any]:
    try:
        import s3tokenizer  # noqa: F401 - `build` uses it
        import torch
    except ImportError as cause:
        raise runner_worker.Unavailable("needs: pip install s3tokenizer") from cause
    cell.versions.update(torch=torch.__version__, s3tokenizer=metadata.version("s3tokenizer"))
    runner_worker.refuse_other_options(cell)
    torch.set_num_threads(cell.threads)
    if (cell.input["window"], cell.input["overlap"]) != (30, 4):
        raise ValueError("s3tokenizer has only `window = 30` and `overlap = 4`")
    variant = variant_of(cell)
    tokenizer = build(variant, cell.files["model"])

    mel, kept = torch.tensor(cell.mel()), None
    frames = mel.shape[1]
    if frames > WINDOW and cell.input["tail"] == "drop":
        # `quantize` has no such mode: it gets the whole windows, and their last overlap is cut.
        strides = (frames - WINDOW) // STRIDE + 1
        mel = mel[:, : (strides - 1) * STRIDE + WINDOW]
        kept = strides * STRIDE // (2 if variant == "v1" else 4)
    elif frames > WINDOW and 0 < frames % STRIDE < WINDOW - STRIDE:
        cell.notes.append("s3tokenizer loses up to 2 s when its last window is inside the overlap")
    batch, lengths = mel.unsqueeze(0), torch.tensor([mel.shape[1]], dtype=torch.int32)
    return lambda: tokenizer.quantize(batch, lengths)[0][0, :kept]


runner_worker.serve(load)
