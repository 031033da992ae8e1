//! Reads the tables of a FlatBuffers file without its schema, and checks every offset. Start at [`Table`].

use anyhow::{Context, Result};

#[derive(Clone, Copy)]
pub struct Table<'a> {
    file: &'a [u8],
    /// Where it starts in the file.
    pub at: usize,
}

fn bytes<const N: usize>(file: &[u8], at: usize) -> Result<[u8; N]> {
    file.get(at..)
        .and_then(|rest| rest.first_chunk().copied())
        .context("the model is truncated or damaged")
}

/// Where the offset that is stored at a place points.
fn follow(file: &[u8], at: usize) -> Result<usize> {
    Ok(at + u32::from_le_bytes(bytes(file, at)?) as usize)
}

impl<'a> Table<'a> {
    pub fn root(file: &'a [u8]) -> Result<Self> {
        Ok(Self { file, at: follow(file, 0)? })
    }

    /// Where a field is stored, by its number in the schema. One that has its default is absent.
    pub fn place(self, field: u16) -> Result<Option<usize>> {
        let to_layout = i32::from_le_bytes(bytes(self.file, self.at)?);
        let layout = self.at.wrapping_add_signed(-(to_layout as isize));
        let entry = 4 + 2 * usize::from(field);
        if entry >= u16::from_le_bytes(bytes(self.file, layout)?).into() {
            return Ok(None);
        }
        let offset = u16::from_le_bytes(bytes(self.file, layout + entry)?);
        Ok((offset > 0).then_some(self.at + usize::from(offset)))
    }

    /// The bytes of a number, whose default is 0.
    pub fn scalar<const N: usize>(self, field: u16) -> Result<[u8; N]> {
        self.place(field)?.map_or(Ok([0; N]), |at| bytes(self.file, at))
    }

    /// Where a field's table, vector or string starts.
    pub fn target(self, field: u16) -> Result<Option<usize>> {
        self.place(field)?.map(|at| follow(self.file, at)).transpose()
    }

    pub fn table(self, field: u16) -> Result<Option<Self>> {
        Ok(self.target(field)?.map(|at| Self { at, ..self }))
    }

    /// The elements of a vector, which start four bytes after its [`Self::target`].
    pub fn vector<const N: usize>(self, field: u16) -> Result<&'a [[u8; N]]> {
        let Some(at) = self.target(field)? else { return Ok(&[]) };
        let length = u32::from_le_bytes(bytes(self.file, at)?) as usize;
        self.file[at + 4..].as_chunks().0.get(..length).context("the model is truncated or damaged")
    }

    pub fn integers(self, field: u16) -> Result<Vec<i32>> {
        Ok(self.vector(field)?.iter().copied().map(i32::from_le_bytes).collect())
    }

    pub fn text(self, field: u16) -> Result<String> {
        Ok(String::from_utf8_lossy(self.vector::<1>(field)?.as_flattened()).into())
    }

    pub fn tables(self, field: u16) -> Result<Vec<Self>> {
        let first = self.target(field)?.unwrap_or(0) + 4;
        let places = (0..self.vector::<4>(field)?.len()).map(|index| first + 4 * index);
        places.map(|at| Ok(Self { at: follow(self.file, at)?, ..self })).collect()
    }
}
