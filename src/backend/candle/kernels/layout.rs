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
        let size = self.kind.block_bytes();
        let mut block = vec![0; size];
        for (stored, target) in
            row.chunks_exact(size).zip(panel.chunks_exact_mut(size * self.panel))
        {
            block.copy_from_slice(stored);
            match self.kind {
                Kind::Q5_0 => block[2..6].copy_from_slice(&spread(&stored[2..])),
                Kind::Q5_1 => block[4..8].copy_from_slice(&spread(&stored[4..])),
                Kind::Q6_K => join_six_bits(stored, &mut block),
                _ => {}
            }
            for &(offset, length) in &self.pieces {
                let target = &mut target[offset * self.panel + lane * length..];
                match length {
                    2 => target[..2].copy_from_slice(&block[offset..][..2]),
                    _ => target[..4].copy_from_slice(&block[offset..][..4]),
                }
            }
        }
    }

    /// Undoes [`Self::write`].
    pub fn read(&self, panel: &[u8], lane: usize) -> Vec<u8> {
        let mut row = Vec::new();
        for held in panel.chunks_exact(self.kind.block_bytes() * self.panel) {
            let start = row.len();
            for &(offset, length) in &self.pieces {
                row.extend(&held[offset * self.panel + lane * length..][..length]);
            }
            let block = &mut row[start..];
            match self.kind {
                Kind::Q5_0 => gather(&mut block[2..6]),
                Kind::Q5_1 => gather(&mut block[4..8]),
                Kind::Q6_K => part_six_bits(block),
                _ => {}
            }
        }
        row
    }
}

/// The `Q5` kinds have a piece with each weight's fifth bit.
/// This moves bit `4g + i` to bit `g` of byte `i`, where one shift lines it up with its weight.
fn spread(piece: &[u8]) -> [u8; 4] {
    let word = u32::from_le_bytes([piece[0], piece[1], piece[2], piece[3]]);
    std::array::from_fn(|byte| {
        (0..8).map(|bit| ((word >> (4 * bit + byte)) as u8 & 1) << bit).sum()
    })
}

/// Undoes [`spread`].
fn gather(piece: &mut [u8]) {
    let bits = (0..32).map(|weight| u32::from(piece[weight % 4] >> (weight / 4) & 1) << weight);
    let word: u32 = bits.sum();
    piece.copy_from_slice(&word.to_le_bytes());
}

/// Where GGML keeps the low four bits of a `Q6_K` block's 32 weights, and the high two: each as
/// the offset of 32 bytes, and a shift.
fn six_bit_places(block: usize) -> [(usize, usize); 2] {
    [(block / 4 * 64 + block % 2 * 32, block % 4 / 2 * 4), (128 + block / 4 * 32, block % 4 * 2)]
}

/// Puts each 16 weights into 12 bytes: the first 12 whole, and the last four two bits at a time
/// above them. That takes 11 operations to unpack, where GGML's order takes 18.
fn join_six_bits(stored: &[u8], joined: &mut [u8]) {
    for (block, joined) in joined[..192].chunks_exact_mut(24).enumerate() {
        let [(low, low_shift), (high, high_shift)] = six_bit_places(block);
        let (low, high) = (&stored[low..][..32], &stored[high..][..32]);
        let weights: [u8; 32] =
            std::array::from_fn(|at| low[at] >> low_shift & 15 | (high[at] >> high_shift & 3) << 4);
        for (bytes, weights) in joined.chunks_exact_mut(12).zip(weights.as_chunks::<16>().0) {
            for (at, byte) in bytes.iter_mut().enumerate() {
                *byte = weights[at] | weights[12 + at % 4] >> (at / 4 * 2) << 6;
            }
        }
    }
}

/// Undoes [`join_six_bits`].
fn part_six_bits(unit: &mut [u8]) {
    let mut stored = [0; 192];
    for index in 0..256 {
        let bytes = &unit[index / 16 * 12..];
        let weight = match index % 16 {
            at @ ..12 => bytes[at] & 63,
            at => (0..3).map(|word| bytes[4 * word + at % 4] >> 6 << (2 * word)).sum(),
        };
        let [(low, low_shift), (high, high_shift)] = six_bit_places(index / 32);
        stored[low + index % 32] |= (weight & 15) << low_shift;
        stored[high + index % 32] |= weight >> 4 << high_shift;
    }
    unit[..192].copy_from_slice(&stored);
}
