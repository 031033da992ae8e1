//! Names the kinds of file that people give and `runner` does not read, each with its way out.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Error, anyhow};

/// Replaces a reader's error with a plainer one, if the file is of a kind that is known here.
pub fn explain(path: &Path, error: Error) -> Error {
    match kind(&first_bytes(path)) {
        Some((kind, help)) => {
            anyhow!("{} is {kind}, which runner does not read\nhelp: {help}", path.display())
        }
        None => error,
    }
}

/// Whether a file is the stub that a clone has in place of a file in Git LFS.
pub fn is_lfs_pointer(path: &Path) -> bool {
    first_bytes(path).starts_with(b"version https://git-lfs.github.com/spec/")
}

fn first_bytes(path: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = File::open(path).and_then(|file| file.take(64).read_to_end(&mut bytes));
    bytes
}

fn kind(start: &[u8]) -> Option<(&'static str, &'static str)> {
    const TO_FLAC: &str = "convert it, as with `ffmpeg -i FILE sound.flac`";
    Some(match start {
        [0xFF, 0xFF, 0xFF, 0xFF, ..] | [b'A', b'R', b'R', b'O', b'W', b'1', ..] => {
            ("an Arrow file", "export it as Parquet, as with a data set's `to_parquet`")
        }
        // This is a protocol buffer whose first field is a piece such as `<unk>`.
        [0x0A, _, 0x0A, _, b'<' | b'[', ..] => (
            "a SentencePiece model",
            "convert it to tokenizer.json: load it with transformers' `AutoTokenizer`, \
             and call `save_pretrained`",
        ),
        [b'R', b'F', b'6', b'4', ..] | [b'B', b'W', b'6', b'4', ..] => ("RF64 audio", TO_FLAC),
        [b'O', b'g', b'g', b'S', ..] if start.get(28..36) == Some(b"OpusHead") => {
            ("Opus audio", TO_FLAC)
        }
        [_, _, _, _, b'f', b't', b'y', b'p', brand @ ..] => match brand.get(..3)? {
            b"avi" | b"hei" | b"mif" => ("an AVIF or HEIC picture", "convert it to PNG or JPEG"),
            _ => ("an MP4 or M4A file", TO_FLAC),
        },
        [0xFD, b'7', b'z', b'X', b'Z', ..] | [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', ..] => {
            ("packed with xz or bzip2", "unpack it, or pack it with gzip or zstd")
        }
        _ => return None,
    })
}
