//! NumPy's `.npy` and `.npz` files, in either byte order and either memory order.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail};
use npyz::{DType, Endianness, NpyHeader, Order};
use zip::ZipArchive;

use super::{Dtype, Tensor};

/// NumPy has no bfloat16: `ml_dtypes` saves it as two-byte void, and so do we.
const CODES: [(&str, Dtype); 13] = [
    ("b1", Dtype::Bool),
    ("i1", Dtype::Int8),
    ("i2", Dtype::Int16),
    ("i4", Dtype::Int32),
    ("i8", Dtype::Int64),
    ("u1", Dtype::Uint8),
    ("u2", Dtype::Uint16),
    ("u4", Dtype::Uint32),
    ("u8", Dtype::Uint64),
    ("f2", Dtype::Float16),
    ("V2", Dtype::Bfloat16),
    ("f4", Dtype::Float32),
    ("f8", Dtype::Float64),
];

pub fn read(path: &Path) -> Result<Tensor> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    decode(BufReader::new(file)).map_err(|cause| {
        let cause = crate::files::with_help(&cause, "save one numeric array with `numpy.save`");
        anyhow::anyhow!("{} is not a usable .npy file: {cause}", path.display())
    })
}

/// Whether a file is a `.npz`, which holds arrays by name.
pub fn is_archive(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("npz"))
}

/// The names of the arrays in a `.npz` file.
pub fn archived_names(path: &Path) -> Result<Vec<String>> {
    with_archive(path, |archive| {
        let members = archive.file_names().collect::<Result<Vec<_>, _>>()?;
        Ok(members
            .iter()
            .filter_map(|member| member.strip_suffix(".npy"))
            .map(Into::into)
            .collect())
    })
}

/// Reads one array of a `.npz` file.
pub fn read_archived(path: &Path, name: &str) -> Result<Tensor> {
    with_archive(path, |archive| {
        let mut member = archive.by_name(&format!("{name}.npy"))?;
        let tensor = decode(&mut member).with_context(|| format!("`{name}`"))?;
        // The checksum is compared when the end is read.
        member.take(1).read_to_end(&mut Vec::new())?;
        Ok(tensor)
    })
}

fn with_archive<T>(
    path: &Path,
    read: impl FnOnce(&mut ZipArchive<File>) -> Result<T>,
) -> Result<T> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let result =
        ZipArchive::new(file).map_err(Into::into).and_then(|mut archive| read(&mut archive));
    result.map_err(|cause| {
        anyhow::anyhow!(
            "{} is not a usable .npz file: {cause:#}\nhelp: save numeric arrays with `numpy.savez`",
            path.display()
        )
    })
}

fn decode(mut reader: impl Read) -> Result<Tensor> {
    // The parser makes room for whatever length a header states, which from version 2 on has 32 bits.
    let mut start = Vec::new();
    reader.by_ref().take(12).read_to_end(&mut start)?;
    if let [0x93, b'N', b'U', b'M', b'P', b'Y', 2..=u8::MAX, _, _, _, third, fourth] = start[..]
        && [third, fourth] != [0, 0]
    {
        bail!("its header is over the limit of 64 KiB");
    }
    let mut reader = start.as_slice().chain(reader);
    let header = NpyHeader::from_reader(&mut reader)?;
    let DType::Plain(kind) = header.dtype() else { bail!("it holds records") };
    let code = format!("{}{}", kind.type_char().to_str(), kind.size_field());
    let Some(&(_, dtype)) = CODES.iter().find(|(known, _)| *known == code) else {
        bail!("its elements are of type `{kind}`")
    };
    let shape: Vec<usize> = header.shape().iter().map(|&size| size as usize).collect();
    let expected = dtype.bytes_for(&shape)?;
    let mut bytes = Vec::new();
    reader.take(expected as u64).read_to_end(&mut bytes)?;
    if bytes.len() < expected {
        bail!("it is cut short, with {} of its {expected} bytes of data", bytes.len());
    }
    if kind.endianness() == Endianness::Big {
        bytes.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    match header.order() {
        Order::C => Tensor::new(dtype, shape, bytes),
        Order::Fortran => {
            let axes: Vec<usize> = (0..shape.len()).rev().collect();
            Ok(Tensor::new(dtype, shape.into_iter().rev().collect(), bytes)?.permute(&axes))
        }
    }
}

pub fn encode(tensor: &Tensor) -> Vec<u8> {
    let code =
        CODES.iter().find(|(_, dtype)| *dtype == tensor.dtype()).map_or("", |(code, _)| code);
    let shape: String = tensor.shape().iter().map(|size| format!("{size},")).collect();
    let order = if tensor.dtype().size() == 1 { '|' } else { '<' };
    let mut header =
        format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({shape}), }}");
    // The format asks that the data start on a multiple of 64 bytes, after a 10-byte preamble.
    header += &" ".repeat(63 - (10 + header.len()) % 64);
    header.push('\n');
    [
        b"\x93NUMPY\x01\x00",
        &(header.len() as u16).to_le_bytes()[..],
        header.as_bytes(),
        tensor.bytes(),
    ]
    .concat()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::{Index, select};

    use super::*;

    fn any_tensor() -> impl Strategy<Value = Tensor> {
        (select(CODES.to_vec()), vec(0..4_usize, 0..5)).prop_flat_map(|((_, dtype), shape)| {
            let bytes = vec(any::<u8>(), dtype.bytes_for(&shape).unwrap());
            bytes.prop_map(move |bytes| Tensor::new(dtype, shape.clone(), bytes).unwrap())
        })
    }

    proptest! {
        #![proptest_config(crate::stats::seeded(300))]

        #[test]
        fn any_tensor_comes_back_whole_and_any_cut_of_it_is_refused(
            tensor in any_tensor(),
            place: Index,
            stray_byte: u8,
        ) {
            let mut file = encode(&tensor);
            let at = place.index(file.len());

            assert_eq!(decode(&file[..]).unwrap(), tensor);
            assert!(decode(&file[..at]).is_err());
            file[at] = stray_byte;
            let _ = decode(&file[..]);
        }
    }
}
