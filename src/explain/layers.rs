//! Measures each layer of a pair: its error, its local error and its harm. Start at [`explain`].
//!
//! One run gives every local error: in a copy of the candidate, each paired tensor's readers get
//! the reference's values. Harm takes a run for each layer, so only the likeliest get one.

use std::collections::HashSet;

use anyhow::{Result, bail};
use itertools::Itertools;
use rayon::prelude::*;
use serde_json::Value;

use super::graph::Segment;
use super::pairing::{self, EQUAL_IN_FLOAT, Link, NEARLY_EQUAL, STRONG, Sketch};
use super::traced::Traced;
pub use super::traced::Worker;
use super::values::{Direction, Distance, Order, transplant};
use super::{Diagnosis, Layer, Unpaired};
use crate::value::{RawTensor, Real};

/// Harm is measured for so many layers, those with the greatest local error.
const MOST_HARMS: usize = 32;
/// The pairing is tried and mended at most so often.
const MOST_TRIALS: usize = 8;

/// One item, in the form in which each side's worker takes it.
pub struct Item {
    pub name: String,
    pub inputs: [Value; 2],
}

/// `workers` are the reference's and the candidate's. There is at least one item.
pub fn explain(workers: [&dyn Worker; 2], items: &[Item], has_passed: bool) -> Result<Diagnosis> {
    let inputs = |side: usize| items.iter().map(|item| item.inputs[side].clone()).collect();
    let reference = Traced::new(workers[0], inputs(0))?;
    let candidate = Traced::new(workers[1], inputs(1))?;
    let sides = Sides { reference, candidate };
    let mut links = sides.pair()?;
    links.retain(|link| {
        fits_on_every_item(link, &sides.reference.tensors, &sides.candidate.tensors)
    });
    if links.iter().all(|link| sides.reference.is_input(link.reference)) {
        bail!("no tensor of one has the size and the values of a tensor of the other");
    }
    let local = sides.trace_locally(&links, items.len())?;
    let mut layers = sides.layers(&links, &local)?;
    sides.add_harm(&mut layers, &links, &local)?;
    let Sides { reference, candidate } = &sides;
    let mut diagnosis = Diagnosis {
        items: items.iter().map(|item| item.name.clone()).filter(|name| !name.is_empty()).collect(),
        output_error: output_error(&reference.plain_outputs, &candidate.plain_outputs)?.map(Real),
        exposed_output_error: output_error(&reference.exposed_outputs, &candidate.exposed_outputs)?
            .map(Real),
        unpaired: Unpaired {
            reference: reference.points.len() - links.len(),
            candidate: candidate.points.len() - links.len(),
        },
        layers,
        ..Diagnosis::default()
    };
    diagnosis.conclude(has_passed);
    Ok(diagnosis)
}

struct Sides<'a> {
    reference: Traced<'a>,
    candidate: Traced<'a>,
}

impl Sides<'_> {
    /// Pairs the tensors on the first item: by their names, unless more agree without those.
    ///
    /// An exporter numbers its tensors, so after one node more, each name is on another tensor.
    fn pair(&self) -> Result<Vec<Link>> {
        let references = self.reference.sketches(&self.reference.tensors[0])?;
        let candidates = self.candidate.sketches(&self.candidate.tensors[0])?;
        let sketches = [&references[..], &candidates[..]];
        let mut named =
            pairing::by_name([&self.reference.points, &self.candidate.points], sketches);
        named.extend(self.renamed_output(&named, sketches));
        let with_names = self.pair_the_rest(&named, sketches)?;
        // One pair that disagrees is a fault. Names that have moved make several.
        if named.len() - self.count_agreeing(&named, sketches) < 2 {
            return Ok(with_names);
        }
        let agreeing = self.count_agreeing_locally(&with_names, &references)?;
        if with_names.len() - agreeing < 2 {
            return Ok(with_names);
        }
        let mut without_names = self.pair_the_rest(&[], sketches)?;
        if self.count_agreeing_locally(&without_names, &references)? <= agreeing {
            return Ok(with_names);
        }
        for link in &mut without_names {
            link.by_name = named.contains(&Link { by_name: true, ..*link });
        }
        Ok(without_names)
    }

    /// Adds to `named` the pairs that the values give.
    ///
    /// After a fault, no tensor is much like its partner. But with the pairs so far fed in, each
    /// shows its own layer alone, and is paired again by that.
    fn pair_the_rest(&self, named: &[Link], sketches: [&[Sketch]; 2]) -> Result<Vec<Link>> {
        let mut doubted = HashSet::new();
        let mut links = pairing::by_values(sketches, named, &doubted);
        for _ in 0..MOST_TRIALS {
            if links.iter().all(|link| link.by_name) {
                break;
            }
            let local = self.local_sketches(&links)?;
            let sketches = [sketches[0], &local];
            let mut next = pairing::by_values(sketches, named, &doubted);
            if next == links {
                doubted.extend(self.false_partners(&links, sketches));
                next = pairing::by_values(sketches, named, &doubted);
            }
            if next == links {
                break;
            }
            links = next;
        }
        Ok(links)
    }

    fn local_sketches(&self, links: &[Link]) -> Result<Vec<Sketch>> {
        self.candidate.sketches(&self.trace_locally(links, 1)?[0])
    }

    fn count_agreeing_locally(&self, links: &[Link], references: &[Sketch]) -> Result<usize> {
        Ok(self.count_agreeing(links, [references, &self.local_sketches(links)?]))
    }

    /// How many of the pairs differ by no more than rounding.
    fn count_agreeing(&self, links: &[Link], [references, candidates]: [&[Sketch]; 2]) -> usize {
        let mut nodes = self.reference.graph.nodes.iter().chain(&self.candidate.graph.nodes);
        let least = if nodes.any(|node| node.is_quantised) { NEARLY_EQUAL } else { EQUAL_IN_FLOAT };
        let agreeing = links.iter().filter(|link| {
            references[link.reference].likeness(&candidates[link.candidate], link.order) >= least
        });
        agreeing.count()
    }

    /// Where names pair the rest, the one output that each side has left is a pair, however unlike.
    fn renamed_output(&self, named: &[Link], sketches: [&[Sketch]; 2]) -> Option<Link> {
        let left = |side: &Traced, taken: HashSet<usize>| {
            let outputs =
                side.points.iter().positions(|one| side.graph.outputs.contains(&one.name));
            outputs.filter(|at| !taken.contains(at)).exactly_one().ok()
        };
        let reference = left(&self.reference, named.iter().map(|link| link.reference).collect())?;
        let candidate = left(&self.candidate, named.iter().map(|link| link.candidate).collect())?;
        let (order, _) = sketches[0][reference].best_order(&sketches[1][candidate])?;
        (!named.is_empty()).then_some(Link { reference, candidate, order, by_name: false })
    }

    /// Where two tensors differ, a faulty layer's readers are right once fed the reference's.
    /// Those of a tensor that was never its partner are all wrong.
    fn false_partners(
        &self,
        links: &[Link],
        [references, candidates]: [&[Sketch]; 2],
    ) -> Vec<usize> {
        let mut read = HashSet::new();
        let mut healing = HashSet::new();
        let is_strong = |link: &Link| {
            references[link.reference].likeness(&candidates[link.candidate], link.order) >= STRONG
        };
        for (link, segment) in links.iter().zip(self.candidate_segments(links)) {
            if is_strong(link) {
                healing.extend(segment.sources.iter().copied());
            }
            read.extend(segment.sources);
        }
        let weak = links.iter().filter(|link| !is_strong(link)).map(|link| link.candidate);
        weak.filter(|&at| {
            let name = self.candidate.points[at].name.as_str();
            read.contains(name) && !healing.contains(name)
        })
        .collect()
    }

    fn candidate_segments(&self, links: &[Link]) -> Vec<Segment<'_>> {
        let names = links.iter().map(|link| self.candidate.points[link.candidate].name.as_str());
        self.candidate.graph.segments(&names.collect_vec())
    }

    /// The candidate's tensors on so many items, when each layer is fed the reference's input.
    fn trace_locally(&self, links: &[Link], items: usize) -> Result<Vec<Vec<RawTensor>>> {
        let folder = self.candidate.worker.empty_folder("fed")?;
        let read = self.candidate.graph.read();
        let links = links
            .iter()
            .filter(|link| read.contains(self.candidate.points[link.candidate].name.as_str()))
            .collect_vec();
        let mut fed = Vec::new();
        for (references, candidates) in
            self.reference.tensors.iter().zip(&self.candidate.tensors).take(items)
        {
            let item = fed.len();
            let tensors = links.par_iter().map(|link| {
                let path = folder.join(format!("{item}.{}", link.candidate));
                transplant(
                    &references[link.reference],
                    &candidates[link.candidate],
                    link.order,
                    Direction::ToCandidate,
                    path,
                )
            });
            fed.push(tensors.collect::<Result<_>>()?);
        }
        self.candidate.trace_fed(fed)
    }

    fn layers(&self, links: &[Link], local: &[Vec<RawTensor>]) -> Result<Vec<Layer>> {
        let errors = distances(links, &self.reference.tensors, &self.candidate.tensors)?;
        let local_errors = distances(links, &self.reference.tensors, local)?;
        let names = links.iter().map(|link| self.reference.points[link.reference].name.as_str());
        let segments = self
            .reference
            .graph
            .segments(&names.collect_vec())
            .into_iter()
            .zip(self.candidate_segments(links));
        let computed = [&self.reference, &self.candidate].map(|side| side.graph.computed());
        let mut layers = Vec::new();
        for (at, (link, segments)) in links.iter().zip(segments).enumerate() {
            let segments: [Segment; 2] = segments.into();
            let [reference, candidate] = [
                &self.reference.tensors[0][link.reference],
                &self.candidate.tensors[0][link.candidate],
            ];
            let are_quantised = segments
                .each_ref()
                .map(|segment| segment.nodes.iter().any(|node| node.is_quantised));
            let float_side = usize::from(are_quantised == [true, false]);
            let working = |side: usize| {
                let computed = &computed[side];
                segments[side].nodes.iter().filter(move |node| {
                    node.outputs.iter().any(|name| computed.contains(name.as_str()))
                })
            };
            let step = candidate
                .quantization
                .or(reference.quantization)
                .map(|quantization| quantization.scale);
            layers.push(Layer {
                reference: reference.name.clone(),
                candidate: candidate.name.clone(),
                operators: working(0).map(|node| node.operator.clone()).unique().collect(),
                nodes: working(float_side)
                    .map(|node| node.name.clone())
                    .filter(|name| !name.is_empty())
                    .collect(),
                is_input: self.reference.is_input(link.reference),
                is_quantised: are_quantised.contains(&true),
                paired_by_name: link.by_name,
                error: Real(errors[at].error()),
                local_error: Real(local_errors[at].error()),
                harm: None,
                step,
                clipped: step.map(|_| local_errors[at].clipped_share()),
            });
        }
        Ok(layers)
    }

    /// Puts one layer's local result into the reference, and sees what becomes of its outputs.
    fn add_harm(
        &self,
        layers: &mut [Layer],
        links: &[Link],
        local: &[Vec<RawTensor>],
    ) -> Result<()> {
        let erring = (0..layers.len()).filter(|&at| layers[at].local_error.0 > 0.0);
        let worst = erring.sorted_by(|&one, &other| {
            layers[other].local_error.0.total_cmp(&layers[one].local_error.0)
        });
        let (last, inner): (Vec<_>, Vec<_>) = worst
            .take(MOST_HARMS)
            .partition(|&at| self.reference.graph.outputs.contains(&layers[at].reference));
        for at in last {
            layers[at].harm = Some(layers[at].local_error);
        }
        let folder = self.reference.worker.empty_folder("fed")?;
        let mut probes = Vec::new();
        for &at in &inner {
            let Link { reference, candidate, order, .. } = links[at];
            let fed = local.iter().zip(&self.reference.tensors).enumerate().map(
                |(item, (local, own))| {
                    let path = folder.join(format!("{item}.{at}"));
                    transplant(
                        &local[candidate],
                        &own[reference],
                        order,
                        Direction::ToReference,
                        path,
                    )
                    .map(|tensor| vec![tensor])
                },
            );
            probes.push(self.reference.probe_outputs(fed.try_collect()?));
        }
        for (at, outputs) in inner.into_iter().zip(self.reference.trace(probes, "harm")?) {
            // A detector's outputs may change their shapes, which is all the harm there is.
            let harm = output_error(&self.reference.plain_outputs, &outputs).ok().flatten();
            layers[at].harm = Some(Real(harm.unwrap_or(1.0)));
        }
        Ok(())
    }
}

/// A tensor's size may depend on the data, as after a detector's suppression.
fn fits_on_every_item(
    link: &Link,
    references: &[Vec<RawTensor>],
    candidates: &[Vec<RawTensor>],
) -> bool {
    let mut items = references.iter().zip(candidates);
    items.all(|(own, other)| {
        link.order.fits(&own[link.reference].shape, &other[link.candidate].shape)
    })
}

/// Each link's distance, over all items.
fn distances(
    links: &[Link],
    references: &[Vec<RawTensor>],
    candidates: &[Vec<RawTensor>],
) -> Result<Vec<Distance>> {
    let of_link = |link: &Link| {
        let items = references.iter().zip(candidates);
        let mut each = items.map(|(own, other)| {
            Distance::between(&own[link.reference], &other[link.candidate], link.order)
        });
        each.fold_ok(Distance::default(), |sum, distance| sum + distance)
    };
    links.par_iter().map(of_link).collect()
}

/// The error of the worst output. Each is held against its namesake, or else against the most alike.
fn output_error(
    references: &[Vec<RawTensor>],
    candidates: &[Vec<RawTensor>],
) -> Result<Option<f64>> {
    let mut errors = Vec::new();
    for (reference, own) in references[0].iter().enumerate() {
        let namesake = candidates[0].iter().position(|other| other.name == own.name);
        let places = namesake.map_or(0..candidates[0].len(), |at| at..at + 1);
        let links = places.cartesian_product(Order::ALL).map(|(candidate, order)| Link {
            reference,
            candidate,
            order,
            by_name: false,
        });
        let fitting = links.filter(|link| fits_on_every_item(link, references, candidates));
        let each = distances(&fitting.collect_vec(), references, candidates)?;
        errors.extend(each.into_iter().map(Distance::error).reduce(f64::min));
    }
    Ok(errors.into_iter().reduce(f64::max))
}
