//! The source `table`: each row's numbers are one item. Start at [`Rows`].

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::path::Path;

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use super::target;
use super::truth::answers::Answers;
use crate::input::corpus;
use crate::spec::ByName;
use crate::task::Found;
use crate::task::infer::keys::settings::{InputKeys, Settings};
use crate::text::{clipped, count};
use crate::value::{Dim, Tensor, TensorInfo};

/// What pandas calls its index in a file.
const INDEX_COLUMNS: [&str; 3] = ["", "Unnamed: 0", "__index_level_0__"];

pub struct Rows {
    /// Each of the model's inputs, with its columns.
    inputs: Vec<(TensorInfo, Vec<String>)>,
    /// Row by row, in the order of those.
    values: Vec<f64>,
    /// The integers that those have rounded, such as hashed ids, by their places.
    rounded: BTreeMap<usize, i128>,
    /// Its `places` name the rows.
    pub answers: Answers,
}

impl Rows {
    pub fn read(
        keys: &InputKeys,
        settings: &Settings,
        inputs: Vec<TensorInfo>,
        source: &Found,
    ) -> Result<Self> {
        let first = &source.files[0].path;
        let columns = assign(keys, settings, &inputs, first)?;
        let features = columns.concat();
        let others = [keys.truth_column(), keys.by.as_deref()];
        let all =
            features.iter().map(String::as_str).chain(others.into_iter().flatten()).collect_vec();
        let most = settings.samples.map_or(usize::MAX, usize::from);
        let mut values = Vec::new();
        let mut rounded = BTreeMap::new();
        let mut answers = Answers::of_column();
        for file in &source.files {
            let prefix =
                if source.files.len() > 1 { format!("{}, ", file.name) } else { String::new() };
            let mut number = 0;
            corpus::read_rows(&file.path, &all, settings.quoting, &mut |cells| {
                number += 1;
                if answers.places.len() == most {
                    return Ok(ControlFlow::Break(()));
                }
                if cells.iter().any(|cell| !cell.trim().is_empty()) {
                    for (cell, column) in cells.iter().zip(&features) {
                        let value = parse(cell)
                            .with_context(|| format!("row {number}, column `{column}`"))?;
                        rounded.extend(lost_integer(cell, value).map(|own| (values.len(), own)));
                        values.push(value);
                    }
                    let mut rest = cells[features.len()..].iter().copied();
                    let [truth, slice] = others.map(|column| column.and_then(|_| rest.next()));
                    answers.add(format!("{prefix}row {number}"), truth.unwrap_or(""), slice);
                }
                Ok(ControlFlow::Continue(()))
            })?;
        }
        if answers.places.is_empty() {
            bail!("{} has no rows", first.display());
        }
        Ok(Self { inputs: inputs.into_iter().zip(columns).collect(), values, rounded, answers })
    }

    pub fn describe(&self) -> Vec<String> {
        let step = |(info, columns): &(TensorInfo, Vec<String>)| {
            format!("{} takes {}", info.name, clipped(&columns.join(", "), 200))
        };
        self.inputs.iter().map(step).collect()
    }

    /// For a model that names no type, and so must get each number as it is.
    pub fn refuse_rounding(&self) -> Result<()> {
        let Some((at, integer)) = self.rounded.first_key_value() else { return Ok(()) };
        bail!(
            "{}: a float cannot hold {integer}\n\
             help: set `dtype` to \"int64\", or to \"float64\" to round it",
            self.answers.places[at / self.width()]
        )
    }

    fn width(&self) -> usize {
        self.values.len() / self.answers.places.len()
    }

    pub fn tensors(&self, item: usize) -> Result<Vec<Tensor>> {
        let mut start = item * self.width();
        let mut tensors = Vec::new();
        for (info, columns) in &self.inputs {
            let place = || format!("{}: the input `{}`", self.answers.places[item], info.name);
            tensors.push(self.tensor(info, start..start + columns.len()).with_context(place)?);
            start += columns.len();
        }
        Ok(tensors)
    }

    /// A model that fixes its batch size gets the row that many times.
    fn tensor(&self, info: &TensorInfo, cells: Range<usize>) -> Result<Tensor> {
        let dtype = info.dtype;
        let shape = shape_for(info, cells.len()).context("its columns do not fit")?;
        let places = cells.cycle().take(shape.iter().product());
        let values = places.clone().map(|at| self.values[at]);
        if let Some(scale) = info.quantization {
            return Tensor::from_values(dtype, shape, values.map(|own| scale.stored(own)));
        }
        if info.is_plain_integer() && values.clone().all(|own| own.fract() == 0.0) {
            let exact = |at| self.rounded.get(&at).copied().unwrap_or(self.values[at] as i128);
            return Tensor::from_integers(dtype, shape, places.map(exact));
        }
        let tensor = Tensor::from_exact_values(dtype, shape, values.clone())?;
        let overflow =
            values.zip(tensor.values()).find(|(own, held)| own.is_finite() && held.is_infinite());
        overflow.map_or(Ok(tensor), |(value, _)| bail!("{dtype} cannot hold the value {value}"))
    }
}

/// The cell as an integer, if `value` is not quite that.
fn lost_integer(cell: &str, value: f64) -> Option<i128> {
    const ALL_EXACT_BELOW: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
    if value.abs() < ALL_EXACT_BELOW {
        return None;
    }
    cell.trim().parse().ok().filter(|&integer| integer != value as i128)
}

fn parse(cell: &str) -> Result<f64> {
    match cell.trim() {
        "" => bail!(
            "it is empty\nhelp: fill it in; if the model takes missing values, write NaN in CSV"
        ),
        "true" | "True" | "TRUE" => Ok(1.0),
        "false" | "False" | "FALSE" => Ok(0.0),
        text => text.parse().ok().with_context(|| {
            format!(
                "{:?} is no number\n\
                 help: write numbers as 1234.5; name the columns that the model takes in `columns`",
                clipped(text, 40)
            )
        }),
    }
}

/// The shape in which an input takes so many numbers of one row, if it can.
fn shape_for(info: &TensorInfo, numbers: usize) -> Option<Vec<usize>> {
    let fixed = |dim: &Dim| if let Dim::Fixed(size) = dim { Some(*size) } else { None };
    let mut shape = info.shape.iter().map(|dim| fixed(dim).unwrap_or(1)).collect_vec();
    let batch_axes = usize::from(shape.len() > 1);
    if info.shape.last().is_some_and(|dim| fixed(dim).is_none()) {
        let others: usize = shape[batch_axes..].iter().product();
        *shape.last_mut()? = numbers.checked_div(others)?;
    }
    (shape[batch_axes..].iter().product::<usize>() == numbers).then_some(shape)
}

/// The columns of each input.
fn assign(
    keys: &InputKeys,
    settings: &Settings,
    inputs: &[TensorInfo],
    path: &Path,
) -> Result<Vec<Vec<String>>> {
    let names = corpus::column_names(path)?;
    let find =
        |column: &str| corpus::position(&names, column).with_context(|| path.display().to_string());
    let truth = keys.truth_column().map(find).transpose().context("`truth`")?;
    let by = keys.by.as_deref().map(find).transpose().context("`by`")?;
    if inputs.len() > 1 && matches!(settings.columns, Some(ByName::All(_))) {
        bail!("the model has {} inputs\nhelp: give `columns` as a table by input", inputs.len());
    }
    let mut all = Vec::new();
    for info in inputs {
        let positions: Vec<usize> = match (target::of(&settings.columns, info), inputs) {
            (Some(columns), _) => {
                columns.iter().map(|own| find(own)).try_collect().context("`columns`")?
            }
            (None, [_]) => usual_columns(&names, [truth, by], info)?,
            (None, _) => vec![find(&info.name).context(
                "each of several inputs takes the column of its name, unless `columns` has it",
            )?],
        };
        if truth.is_some_and(|truth| positions.contains(&truth)) {
            bail!(
                "the input `{}` would be given the truth\nhelp: take it out of `columns`",
                info.name
            );
        }
        let columns = positions.iter().map(|&at| names[at].clone()).collect_vec();
        if columns.is_empty() || shape_for(info, columns.len()).is_none() {
            bail!(
                "the input `{}` takes {}, and {} gives it {}: {}\n\
                 help: list the model's own in `columns`, in its order, and name the `truth`",
                info.name,
                info.shape_text(),
                path.display(),
                count(columns.len(), "column"),
                clipped(&columns.join(", "), 400)
            );
        }
        all.push(columns);
    }
    Ok(all)
}

/// All but the truth. The column `by` is among them if the model has room for it.
fn usual_columns(
    names: &[String],
    [truth, by]: [Option<usize>; 2],
    info: &TensorInfo,
) -> Result<Vec<usize>> {
    let mut positions = (0..names.len()).filter(|&at| Some(at) != truth).collect_vec();
    if let Some(at) = positions.iter().find(|&&at| INDEX_COLUMNS.contains(&names[at].as_str())) {
        bail!(
            "column {} looks like the index that pandas adds\n\
             help: save the table with `index=False`, or list the model's own in `columns`",
            at + 1
        );
    }
    if by.is_some() && by != truth && shape_for(info, positions.len() - 1).is_some() {
        if shape_for(info, positions.len()).is_some() {
            bail!(
                "nothing says whether the model takes the column `by` too\nhelp: list its own in `columns`"
            );
        }
        positions.retain(|&at| Some(at) != by);
    }
    Ok(positions)
}
