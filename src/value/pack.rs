//! Many small pieces in one file, since a file for each would cost more than they do.
//! Start at [`Pack`].

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::files;

pub const LARGEST_PIECE: usize = u16::MAX as usize;

const MOST_UNWRITTEN: usize = 1 << 20;

/// Each piece follows its length. It is found by its own sha256, so a damaged one is never found.
pub struct Pack {
    file: File,
    written: u64,
    unwritten: Vec<u8>,
    /// The offset and the length of each piece.
    places: HashMap<String, (u64, usize)>,
}

impl Pack {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file =
            File::options().create(true).truncate(false).read(true).write(true).open(path)?;
        let mut reader = BufReader::new(&file);
        let mut places = HashMap::new();
        let mut written = 0;
        while let Ok(piece) = next_piece(&mut reader) {
            places.insert(files::sha256(&piece), (written + 2, piece.len()));
            written += 2 + piece.len() as u64;
        }
        Ok(Self { file, written, unwritten: Vec::new(), places })
    }

    pub fn has(&self, sha256: &str) -> bool {
        self.places.contains_key(sha256)
    }

    pub fn put(&mut self, sha256: &str, piece: &[u8]) -> io::Result<()> {
        if self.has(sha256) {
            return Ok(());
        }
        self.unwritten.extend((piece.len() as u16).to_le_bytes());
        self.places
            .insert(sha256.into(), (self.written + self.unwritten.len() as u64, piece.len()));
        self.unwritten.extend(piece);
        if self.unwritten.len() > MOST_UNWRITTEN { self.flush() } else { Ok(()) }
    }

    pub fn get(&self, sha256: &str) -> io::Result<Option<Vec<u8>>> {
        let Some(&(offset, length)) = self.places.get(sha256) else { return Ok(None) };
        let mut piece = vec![0; length];
        match offset.checked_sub(self.written) {
            Some(start) => piece.copy_from_slice(&self.unwritten[start as usize..][..length]),
            None => self.file.read_exact_at(&mut piece, offset)?,
        }
        Ok(Some(piece))
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.file.write_all_at(&self.unwritten, self.written)?;
        self.written += self.unwritten.len() as u64;
        self.unwritten.clear();
        Ok(())
    }
}

fn next_piece(reader: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 2];
    reader.read_exact(&mut length)?;
    let mut piece = vec![0; u16::from_le_bytes(length).into()];
    reader.read_exact(&mut piece)?;
    Ok(piece)
}
