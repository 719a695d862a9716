//! Random graphs, and inputs on which a graph computes something meaningful.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

use fastrand::Rng;

use crate::choices::{Choices, Chooser};
use crate::schema::{OpSchema, Role};
use crate::{DataType, Graph, Op, Scalar, Tensor, TensorId, ValidGraph, strides};

/// The values that suit an input.
#[derive(Clone, Debug, PartialEq)]
pub enum Domain {
    /// Uniform between these bounds.
    Between(f64, f64),
    /// These integers in row-major order, repeated if they are too few.
    Exactly(Vec<i64>),
}

impl Domain {
    pub(crate) const POSITIVE: Self = Self::Between(0.5, 2.0);

    /// For one factor of a sum of this many products, so that the sum stays near 1.
    pub(crate) fn factor_of_sum(terms: i64) -> Self {
        let bound = 2.0 / (terms as f64).sqrt();
        Self::Between(-bound, bound)
    }

    /// Indices into an axis of this size, in no order and with repeats.
    pub(crate) fn indices(size: i64, may_be_negative: bool) -> Self {
        let (mut rng, least) = (Rng::with_seed(size as u64), if may_be_negative { -size } else { 0 });
        Self::Exactly([size - 1, least].into_iter().chain((0..251).map(|_| rng.i64(least..size))).collect())
    }

    /// An endless run of values.
    pub fn values(&self, seed: u64) -> impl Iterator<Item = Scalar> {
        let mut rng = Rng::with_seed(seed);
        (0..).map(move |position| match self {
            Self::Between(low, high) => Scalar::Float(low + (high - low) * rng.f64()),
            Self::Exactly(values) => Scalar::Int(values[position % values.len()]),
        })
    }
}

impl ValidGraph {
    /// The values that suit each input: positive variances, offsets that rise, indices in range.
    #[doc(hidden)]
    pub fn domains(&self) -> HashMap<TensorId, Domain> {
        let mut wanted: HashMap<_, _> =
            self.nodes.iter().rev().flat_map(|node| node.op.operation().domains(self)).collect();
        let mut domain = |id: TensorId| {
            let data_type = self[id].data_type.unwrap_or(DataType::Float);
            match (self[id].value, wanted.remove(&id)) {
                (Some(Scalar::Int(default)), _) => Domain::Exactly(vec![default]),
                (Some(Scalar::Float(default)), _) => Domain::Between(default, default),
                (_, Some(domain @ Domain::Exactly(_))) => domain,
                _ if data_type == DataType::Fp8E8M0 => Domain::Between(0.25, 4.0),
                _ if data_type == DataType::Boolean => Domain::Exactly(vec![1, 0, 0, 1, 1, 0, 1]),
                (_, Some(domain)) if data_type.is_float() || domain == Domain::POSITIVE => domain,
                _ if data_type.bits() <= 8 || !data_type.is_float() => Domain::Between(-7.0, 7.0),
                _ => Domain::Between(-2.0, 2.0),
            }
        };
        self.inputs().iter().map(|&id| (id, domain(id))).collect()
    }
}

/// Draws small graphs with odd sizes, permuted and gapped strides, and intermediates that are also outputs.
///
/// An operation's `sample` adds one node. It applies the node to the [`subject`](Self::subject), which chains it to
/// the one before, unless a rounding error in its input could change its result by much.
pub struct Sampler {
    chooser: Chooser,
    pub(crate) graph: Graph,
    latest: Option<TensorId>,
    channels_last: bool,
}

impl Sampler {
    /// The most elements of a subject, which keeps the reference engine quick.
    const ELEMENTS: i64 = 6000;

    /// A graph of these operations, each of which reads the result of the one before where it can.
    pub fn chain<'a>(seed: u64, operations: impl IntoIterator<Item = &'a OpSchema>) -> Graph {
        Self::replay(seed, operations, &[]).0
    }

    /// The chain for which these choices are made before any random ones, and all the choices that it took.
    pub fn replay<'a>(
        seed: u64,
        operations: impl IntoIterator<Item = &'a OpSchema>,
        choices: &[Vec<u32>],
    ) -> (Graph, Choices) {
        use DataType::{BFloat16, Double, Float, Half};
        let mut chooser = Chooser::new(seed, choices);
        let mut graph = Graph::new([Float, Float, Float, Half, BFloat16, BFloat16, Double][chooser.below(7)]);
        if chooser.flip(false) {
            graph.intermediate_data_type = graph.io_data_type;
        }
        let mut sampler = Self { channels_last: chooser.flip(false), chooser, graph, latest: None };
        for schema in operations {
            sampler.chooser.next_list();
            if sampler.chooser.keeps() {
                (schema.sample)(&mut sampler);
            }
        }
        sampler.chooser.next_list();
        let ports = |role| sampler.graph.nodes.iter().flat_map(|node| node.op.tensors(role)).collect::<Vec<_>>();
        let (results, read) = (ports(Role::Output), HashSet::<_>::from_iter(ports(Role::Input)));
        for result in results {
            sampler.graph[result].is_virtual = read.contains(&result) && sampler.chance(0.75);
        }
        (sampler.graph, sampler.chooser.made)
    }

    pub(crate) fn chance(&mut self, probability: f64) -> bool {
        self.chooser.chance(probability)
    }

    pub(crate) fn between(&mut self, range: RangeInclusive<i64>) -> i64 {
        self.chooser.between(range)
    }

    pub(crate) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.chooser.below(choices.len())].clone()
    }

    /// Something, half of the time.
    pub(crate) fn maybe<T>(&mut self, draw: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.chooser.flip(false).then(|| draw(self))
    }

    pub(crate) fn divisor_of(&mut self, number: i64) -> i64 {
        self.pick(&(1..=number).filter(|divisor| number % divisor == 0).collect::<Vec<_>>())
    }

    pub(crate) fn permutation(&mut self, length: usize) -> Vec<usize> {
        let mut order = strides::packed(length);
        self.chooser.shuffle(&mut order);
        order
    }

    /// A size that is small, or on either side of a multiple of the vector widths.
    pub(crate) fn size(&mut self) -> i64 {
        if self.chooser.flip(true) {
            self.between(1..=7)
        } else {
            self.pick(&[8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 64, 67, 130])
        }
    }

    /// The latest result if its rank is in range, and otherwise a new input; with its dims.
    pub(crate) fn subject(&mut self, ranks: RangeInclusive<usize>) -> (TensorId, Vec<i64>) {
        let fits = |dims: &[i64]| ranks.contains(&dims.len()) && dims.iter().product::<i64>() <= 4 * Self::ELEMENTS;
        match self.latest.filter(|&latest| fits(&self.graph[latest].dims)) {
            Some(latest) => (latest, self.graph[latest].dims.clone()),
            None => self.fresh_subject(ranks),
        }
    }

    /// A new input with a rank in range, and its dims.
    pub(crate) fn fresh_subject(&mut self, ranks: RangeInclusive<usize>) -> (TensorId, Vec<i64>) {
        let rank = ranks.start() + self.chooser.below(ranks.end() - ranks.start() + 1);
        let (mut dims, mut room) = (vec![1; rank], Self::ELEMENTS);
        for axis in self.permutation(rank) {
            let most = if axis == 0 && rank > 2 { 3 } else { room };
            dims[axis] = self.size().min(most).min(room);
            room /= dims[axis];
        }
        (self.input(&dims), dims)
    }

    /// A subject for an operation that takes every type: sometimes a new input of an unusual one.
    pub(crate) fn subject_of_any_type(&mut self, ranks: RangeInclusive<usize>) -> (TensorId, Vec<i64>) {
        if self.chance(0.25) { self.unusual_subject(ranks) } else { self.subject(ranks) }
    }

    /// A new input of integers, booleans or narrow floats.
    pub(crate) fn unusual_subject(&mut self, ranks: RangeInclusive<usize>) -> (TensorId, Vec<i64>) {
        use DataType::{Boolean, Fp8E4M3, Int8, Int32, Int64};
        let ((x, dims), data_type) = (self.fresh_subject(ranks), self.pick(&[Int64, Boolean, Int32, Int8, Fp8E4M3]));
        self.retype(x, data_type);
        (x, dims)
    }

    /// A new input of another's type.
    pub(crate) fn input_like(&mut self, dims: &[i64], model: TensorId) -> TensorId {
        let id = self.input(dims);
        self.graph[id].data_type = self.graph[model].data_type;
        id
    }

    /// A new input of indices.
    pub(crate) fn indices(&mut self, dims: &[i64]) -> TensorId {
        let data_type = self.pick(&[DataType::Int64, DataType::Int32]);
        self.typed(dims, data_type)
    }

    /// One of `rank` axes.
    pub(crate) fn axis(&mut self, rank: usize) -> usize {
        self.chooser.below(rank)
    }

    /// A new input of the graph's io type.
    pub(crate) fn input(&mut self, dims: &[i64]) -> TensorId {
        let strides = self.strides(dims);
        self.graph.tensor(Tensor::new(dims).strides(strides))
    }

    /// A new input of another type.
    pub(crate) fn typed(&mut self, dims: &[i64], data_type: DataType) -> TensorId {
        let id = self.input(dims);
        self.retype(id, data_type);
        id
    }

    /// A new output whose dims cannot be inferred.
    pub(crate) fn result(&mut self, dims: &[i64]) -> TensorId {
        self.graph.tensor(Tensor::intermediate().dims(dims))
    }

    pub(crate) fn retype(&mut self, id: TensorId, data_type: DataType) {
        let tensor = &mut self.graph[id];
        tensor.data_type = Some(data_type);
        if data_type.bits() < 8 {
            tensor.strides = strides::nested(&tensor.dims, &strides::order_of(&tensor.strides));
        }
    }

    /// A constant, or a run-time scalar with this default.
    pub(crate) fn scalar(&mut self, value: f64) -> TensorId {
        let data_type = self.pick(&[DataType::Double, DataType::Float]);
        let is_runtime_scalar = self.chance(0.25);
        self.graph.tensor(Tensor { is_runtime_scalar, ..Tensor::constant(value).data_type(data_type) })
    }

    /// Adds a node, and gives its outputs random layouts. The first becomes the subject unless it has a type of its own.
    pub(crate) fn add<O: Into<Op> + TryFrom<Op>>(&mut self, op: O) -> O {
        let op = self.graph.add(op);
        let resolved = self.graph.resolved().unwrap_or_else(|error| panic!("a sample is invalid: {error}"));
        let outputs = self.graph.nodes.last().map(|node| node.op.tensors(Role::Output)).unwrap_or_default();
        for &id in &outputs {
            let Tensor { dims, strides, .. } = resolved[id].clone();
            let keeps_layout = self.chance(0.5) || resolved[id].ragged_offset.is_some();
            self.graph[id].strides = if keeps_layout { strides } else { self.strides(&dims) };
            self.graph[id].dims = dims;
            self.graph[id].data_type.into_iter().for_each(|data_type| self.retype(id, data_type));
        }
        self.latest = outputs.first().copied().filter(|&id| self.graph[id].data_type.is_none());
        self.latest = self.latest.filter(|&id| self.graph[id].ragged_offset.is_none());
        op
    }

    /// Mostly the graph's usual layout, so that fast paths are taken; otherwise any order of axes, perhaps with gaps.
    fn strides(&mut self, dims: &[i64]) -> Vec<i64> {
        if self.chance(0.6) {
            let usual = if self.channels_last && dims.len() > 3 { strides::channels_last } else { strides::packed };
            return strides::nested(dims, &usual(dims.len()));
        }
        let order = self.permutation(dims.len());
        let padded: Vec<_> = dims.iter().map(|dim| dim + self.pick(&[0, 0, 0, 1, 3])).collect();
        let step = self.pick(&[1, 1, 1, 2]);
        strides::nested(&padded, &order).into_iter().map(|stride| stride * step).collect()
    }
}
