//! Where a row's bytes lie in its panel. Start at [`Layout`].
//!
//! A row is a run of *pieces*: two bytes for each 16-bit float, and otherwise four. A panel has the
//! first piece of each of its rows, then the second of each, and so on. So a vector's lanes hold
//! the same piece of neighbouring rows, and a panel is no larger than those rows are in the file.

use super::Kind;

pub struct Layout {
    kind: Kind,
    /// The number of rows in a panel.
    panel: usize,
    /// The offset and length of each piece of one block.
    pieces: Vec<(usize, usize)>,
}

impl Layout {
    pub fn new(kind: Kind, panel: usize) -> Self {
        let half_floats: &[usize] = match kind {
            Kind::F32 => &[],
            Kind::Q4_1 | Kind::Q5_1 | Kind::Q4_K | Kind::Q5_K => &[0, 2],
            Kind::Q6_K => &[208],
            _ => &[0],
        };
        let mut pieces = Vec::new();
        let mut offset = 0;
        while offset < kind.block_bytes() {
            let length = if half_floats.contains(&offset) { 2 } else { 4 };
            pieces.push((offset, length));
            offset += length;
        }
        Self { kind, panel, pieces }
    }

    /// Copies a row, as GGML lays it out, into one lane of a panel.
    pub fn write(&self, row: &[u8], panel: &mut [u8], lane: usize) {
        let fifth_bits = self.fifth_bits();
        let size = self.kind.block_bytes();
        for (block, target) in row.chunks_exact(size).zip(panel.chunks_exact_mut(size * self.panel))
        {
            for &(offset, length) in &self.pieces {
                let target = &mut target[offset * self.panel + lane * length..];
                let piece = &block[offset..];
                match length {
                    2 => target[..2].copy_from_slice(&piece[..2]),
                    _ if fifth_bits == Some(offset) => target[..4].copy_from_slice(&spread(piece)),
                    _ => target[..4].copy_from_slice(&piece[..4]),
                }
            }
        }
    }

    /// Undoes [`Self::write`].
    pub fn read(&self, panel: &[u8], lane: usize) -> Vec<u8> {
        let mut row = Vec::new();
        for block in panel.chunks_exact(self.kind.block_bytes() * self.panel) {
            for &(offset, length) in &self.pieces {
                let piece = &block[offset * self.panel + lane * length..][..length];
                if self.fifth_bits() == Some(offset) {
                    row.extend(gather(piece));
                } else {
                    row.extend(piece);
                }
            }
        }
        row
    }

    /// The offset of the piece that has one bit for each weight, in their order.
    fn fifth_bits(&self) -> Option<usize> {
        match self.kind {
            Kind::Q5_0 => Some(2),
            Kind::Q5_1 => Some(4),
            _ => None,
        }
    }
}

/// Moves bit `4g + i` to bit `g` of byte `i`, where one shift lines it up with its weight.
fn spread(piece: &[u8]) -> [u8; 4] {
    let word = u32::from_le_bytes([piece[0], piece[1], piece[2], piece[3]]);
    std::array::from_fn(|byte| {
        (0..8).map(|bit| ((word >> (4 * bit + byte)) as u8 & 1) << bit).sum()
    })
}

/// Undoes [`spread`].
fn gather(piece: &[u8]) -> [u8; 4] {
    let bits = (0..32).map(|weight| u32::from(piece[weight % 4] >> (weight / 4) & 1) << weight);
    bits.sum::<u32>().to_le_bytes()
}
