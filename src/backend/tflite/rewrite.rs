//! A copy of a TFLite model with other inputs and outputs. Start at [`rewrite`].
//!
//! Offsets in a flatbuffer only point forwards. So the old file stays whole, and a new root, a new
//! subgraph and its new tensors go in front of it.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use flatbuffers::{
    FlatBufferBuilder, TableFinishedWIPOffset, WIPOffset, field_index_to_field_offset as slot,
};
use itertools::Itertools;

use super::flatbuffer::Table;
use super::graph::{Subgraph, field};

type Offset = WIPOffset<TableFinishedWIPOffset>;

/// Weights are aligned to this, and must stay so.
const ALIGNMENT: usize = 64;

/// Each of `cuts` becomes a further input, and its operator writes to a new tensor. `exposed`
/// replaces the outputs. The copy has no signatures, and so runs its first subgraph, which is
/// that of `key`.
pub fn rewrite(file: &[u8], key: Option<&str>, cuts: &[&str], exposed: &[&str]) -> Result<Vec<u8>> {
    let subgraph = Subgraph::find(file, key)?;
    ensure!(file.len() < 1 << 30, "a model of over 1 GiB cannot be traced");
    let places: HashMap<&str, i32> = subgraph.names.iter().map(String::as_str).zip(0..).collect();
    let indexes = |names: &[&str]| {
        names
            .iter()
            .map(|name| places.get(name).copied().context("no such tensor"))
            .collect::<Result<Vec<i32>>>()
    };
    let cuts = indexes(cuts)?;
    let twins: HashMap<i32, i32> =
        cuts.iter().copied().zip(subgraph.tensors.len() as i32..).collect();
    let computed = |index: i32| twins.get(&index).copied().unwrap_or(index);
    let inputs = [subgraph.table.integers(field::SUBGRAPH_INPUTS)?, cuts.clone()].concat();
    let outputs = indexes(exposed)?.into_iter().map(computed).collect_vec();

    let mut front = Front::before(file);
    let mut tensors = subgraph.tensors.iter().map(|tensor| front.old(tensor.at)).collect_vec();
    // LiteRT finds inputs and outputs by name, so each gets one that no other has.
    tensors.extend(cuts.iter().map(|&cut| tensors[cut as usize]).collect_vec());
    let originals = subgraph
        .tensors
        .iter()
        .chain(cuts.iter().map(|&cut| &subgraph.tensors[cut as usize]))
        .collect_vec();
    for index in inputs.iter().chain(&outputs).unique().map(|&index| index as usize) {
        tensors[index] = front.renamed(**originals.get(index).context("no such tensor")?, index)?;
    }
    let first = front.subgraph(subgraph.table, &tensors, &inputs, &outputs)?;
    let mut copy = front.finish(subgraph.model, subgraph.index, first)?;

    let shift = copy.len() - file.len().next_multiple_of(ALIGNMENT);
    let old = &mut copy[shift..];
    for operator in subgraph.table.tables(field::SUBGRAPH_OPERATORS)? {
        let start = operator.target(field::OPERATOR_OUTPUTS)?.unwrap_or(0) + 4;
        for (at, index) in (start..).step_by(4).zip(operator.integers(field::OPERATOR_OUTPUTS)?) {
            old[at..at + 4].copy_from_slice(&computed(index).to_le_bytes());
        }
    }
    // Weights that follow the flatbuffer are found by their place in the file.
    for buffer in subgraph.model.tables(field::MODEL_BUFFERS)? {
        let offset = u64::from_le_bytes(buffer.scalar(field::BUFFER_OFFSET)?);
        if let Some(at) = buffer.place(field::BUFFER_OFFSET)?.filter(|_| offset > 1) {
            old[at..at + 8].copy_from_slice(&offset.saturating_add(shift as u64).to_le_bytes());
        }
    }
    Ok(copy)
}

/// The new tables. The builder works backwards, and counts its offsets from the end.
struct Front {
    builder: FlatBufferBuilder<'static>,
    old_length: usize,
}

impl Front {
    fn before(file: &[u8]) -> Self {
        let mut padded = file.to_vec();
        padded.resize(file.len().next_multiple_of(ALIGNMENT), 0);
        let mut builder = FlatBufferBuilder::with_capacity(padded.len() + (1 << 20));
        builder.create_vector(&padded);
        Self { builder, old_length: padded.len() }
    }

    fn old(&self, at: usize) -> Offset {
        WIPOffset::new(self.old_length.saturating_sub(at).max(4) as u32)
    }

    /// Gives the table that is being built the old one's value of a field that is an offset.
    fn keep(&mut self, table: Table, field: u16) -> Result<()> {
        if let Some(at) = table.target(field)? {
            self.builder.push_slot_always(slot(field), self.old(at));
        }
        Ok(())
    }

    fn renamed(&mut self, tensor: Table, index: usize) -> Result<Offset> {
        let name = self.builder.create_string(&format!("#{index}"));
        let start = self.builder.start_table();
        self.builder.push_slot_always(slot(field::TENSOR_NAME), name);
        for field in
            [field::TENSOR_SHAPE, field::TENSOR_QUANTIZATION, field::TENSOR_SHAPE_SIGNATURE]
        {
            self.keep(tensor, field)?;
        }
        for field in [field::TENSOR_TYPE, field::TENSOR_HAS_RANK] {
            self.builder.push_slot_always(slot(field), u8::from_le_bytes(tensor.scalar(field)?));
        }
        Ok(self.builder.end_table(start))
    }

    fn subgraph(
        &mut self,
        old: Table,
        tensors: &[Offset],
        inputs: &[i32],
        outputs: &[i32],
    ) -> Result<Offset> {
        let tensors = self.builder.create_vector(tensors);
        let inputs = self.builder.create_vector(inputs);
        let outputs = self.builder.create_vector(outputs);
        let start = self.builder.start_table();
        self.builder.push_slot_always(slot(field::SUBGRAPH_TENSORS), tensors);
        self.builder.push_slot_always(slot(field::SUBGRAPH_INPUTS), inputs);
        self.builder.push_slot_always(slot(field::SUBGRAPH_OUTPUTS), outputs);
        self.keep(old, field::SUBGRAPH_OPERATORS)?;
        Ok(self.builder.end_table(start))
    }

    /// The whole file, with `first` in front, in place of the model's subgraph at `index`.
    fn finish(mut self, model: Table, index: usize, first: Offset) -> Result<Vec<u8>> {
        let mut subgraphs = model
            .tables(field::MODEL_SUBGRAPHS)?
            .iter()
            .map(|table| self.old(table.at))
            .collect_vec();
        // Operators call subgraphs by their places, but never one that a signature starts at.
        subgraphs[index] = first;
        subgraphs.swap(0, index);
        let subgraphs = self.builder.create_vector(&subgraphs);
        let start = self.builder.start_table();
        self.builder.push_slot_always(
            slot(field::MODEL_VERSION),
            u32::from_le_bytes(model.scalar(field::MODEL_VERSION)?),
        );
        self.builder.push_slot_always(slot(field::MODEL_SUBGRAPHS), subgraphs);
        self.keep(model, field::MODEL_OPERATOR_CODES)?;
        self.keep(model, field::MODEL_BUFFERS)?;
        let root = self.builder.end_table(start);
        // The root's offset and the file's identifier take the first eight bytes.
        while !(self.builder.unfinished_data().len() + 8).is_multiple_of(ALIGNMENT) {
            self.builder.push(0_u8);
        }
        self.builder.finish(root, Some("TFL3"));
        Ok(self.builder.finished_data().into())
    }
}
