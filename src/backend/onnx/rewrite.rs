//! A copy of an ONNX model with other inputs and outputs. Start at [`rewrite`].
//!
//! It works on protobuf's fields without decoding them, so all that it does not know is kept.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use prost::encoding::{
    DecodeContext, WireType, decode_key, decode_varint, encode_key, encode_varint, skip_field,
};

const MODEL_GRAPH: u32 = 7;
const GRAPH_NODE: u32 = 1;
const GRAPH_INPUT: u32 = 11;
const GRAPH_OUTPUT: u32 = 12;
const GRAPH_VALUE_INFO: u32 = 13;
const NODE_OUTPUT: u32 = 2;
const ENTRY_KEY: u32 = 1;
const ENTRY_VALUE: u32 = 2;

/// A cut tensor's name goes to a new input, and what its node computes gets this suffix.
pub const COMPUTED: &str = "#computed";

/// `cuts` has the name and the element type of each new input. `exposed` replaces the outputs.
pub fn rewrite(model: &[u8], cuts: &[(&str, i32)], exposed: &[&str]) -> Result<Vec<u8>> {
    let cut_names: HashSet<&[u8]> = cuts.iter().map(|(name, _)| name.as_bytes()).collect();
    let computed = |name: &[u8]| {
        if cut_names.contains(name) { [name, COMPUTED.as_bytes()].concat() } else { name.into() }
    };
    map_fields(model, MODEL_GRAPH, |graph| {
        let mut copy = Vec::with_capacity(graph.len());
        for Field { tag, whole, content } in fields(graph)? {
            match tag {
                GRAPH_NODE => put(
                    &mut copy,
                    tag,
                    &map_fields(content, NODE_OUTPUT, |name| Ok(computed(name)))?,
                ),
                // The runtime infers these again.
                GRAPH_OUTPUT | GRAPH_VALUE_INFO => {}
                _ => copy.extend(whole),
            }
        }
        for &(name, element) in cuts {
            put(&mut copy, GRAPH_INPUT, &value_info(name.as_bytes(), Some(element)));
        }
        for name in exposed {
            put(&mut copy, GRAPH_OUTPUT, &value_info(&computed(name.as_bytes()), None));
        }
        Ok(copy)
    })
}

/// The messages that lie between a model and the location of a tensor's external data.
#[derive(Clone, Copy)]
enum Holder {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    SparseTensor,
    Tensor,
    Entry,
}

impl Holder {
    /// What the field with this tag of `onnx.proto` holds.
    fn inner(self, tag: u32) -> Option<Self> {
        Some(match (self, tag) {
            (Self::Model, MODEL_GRAPH) | (Self::Attribute, 6 | 11) => Self::Graph,
            (Self::Model, 25) => Self::Function,
            (Self::Function, 7) | (Self::Graph, GRAPH_NODE) => Self::Node,
            (Self::Node, 5) => Self::Attribute,
            (Self::Graph, 15) => Self::SparseTensor,
            (Self::Graph, 5) | (Self::Attribute, 5 | 10) | (Self::SparseTensor, 1 | 2) => {
                Self::Tensor
            }
            (Self::Tensor, 13) => Self::Entry,
            _ => return None,
        })
    }
}

/// A copy whose external data is elsewhere. `moves` has each old location's new one.
pub fn relocate(model: &[u8], moves: &HashMap<Vec<u8>, Vec<u8>>) -> Result<Vec<u8>> {
    relocate_in(model, Holder::Model, moves)
}

fn relocate_in(
    message: &[u8],
    holder: Holder,
    moves: &HashMap<Vec<u8>, Vec<u8>>,
) -> Result<Vec<u8>> {
    let fields = fields(message)?;
    if matches!(holder, Holder::Entry)
        && fields.iter().any(|field| field.tag == ENTRY_KEY && field.content == b"location")
    {
        return map_fields(message, ENTRY_VALUE, |old| {
            Ok(moves.get(old).map_or(old, Vec::as_slice).into())
        });
    }
    let mut copy = Vec::with_capacity(message.len());
    for Field { tag, whole, content } in fields {
        match holder.inner(tag) {
            Some(inner) => put(&mut copy, tag, &relocate_in(content, inner, moves)?),
            None => copy.extend(whole),
        }
    }
    Ok(copy)
}

/// A `ValueInfoProto` of a tensor of any shape.
fn value_info(name: &[u8], element: Option<i32>) -> Vec<u8> {
    let mut info = Vec::new();
    put(&mut info, 1, name);
    if let Some(element) = element {
        let mut tensor_type = Vec::new();
        prost::encoding::int32::encode(1, &element, &mut tensor_type);
        let mut any_type = Vec::new();
        put(&mut any_type, 1, &tensor_type);
        put(&mut info, 2, &any_type);
    }
    info
}

struct Field<'a> {
    tag: u32,
    /// With its key and its length.
    whole: &'a [u8],
    /// Without them, for a string or a message.
    content: &'a [u8],
}

fn fields(mut message: &[u8]) -> Result<Vec<Field<'_>>> {
    let mut fields = Vec::new();
    while !message.is_empty() {
        let start = message;
        let (tag, kind) = decode_key(&mut message)?;
        let mut content: &[u8] = &[];
        if kind == WireType::LengthDelimited {
            let length = usize::try_from(decode_varint(&mut message)?)?;
            (content, message) =
                message.split_at_checked(length).context("the model is truncated")?;
        } else {
            skip_field(kind, tag, &mut message, DecodeContext::default())?;
        }
        fields.push(Field { tag, whole: &start[..start.len() - message.len()], content });
    }
    Ok(fields)
}

/// A message in which the content of each field with this tag is changed.
fn map_fields(
    message: &[u8],
    tag: u32,
    change: impl Fn(&[u8]) -> Result<Vec<u8>>,
) -> Result<Vec<u8>> {
    let mut copy = Vec::new();
    for field in fields(message)? {
        if field.tag == tag {
            put(&mut copy, tag, &change(field.content)?);
        } else {
            copy.extend(field.whole);
        }
    }
    Ok(copy)
}

fn put(message: &mut Vec<u8>, tag: u32, content: &[u8]) {
    encode_key(tag, WireType::LengthDelimited, message);
    encode_varint(content.len() as u64, message);
    message.extend(content);
}
