//! What operators are translated with: values that carry their shapes and types, and our operations on them.
//!
//! A value only records how it is computed. Those that an output needs become a graph at the end, so an operator may look
//! behind its inputs and pass over their nodes. Building cannot fail: the first mistake is kept, and reported after the node.

mod arithmetic;
mod cast;
mod emit;
mod folding;
mod indexing;
mod views;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeSet;
use std::ops::Deref;

pub use arithmetic::Operand;
use bytes::Bytes;
pub use emit::Program;
use ferrodnn_graph::limits::{ELEMENTS, RANK};
use ferrodnn_graph::{Error, Graph, Op, Result, Scalar, Tensor, TensorId, axis_among, ensure, error};
use ferrodnn_ir::Digest;
pub use folding::Evaluator;
use typed_arena::Arena;
pub use views::broadcast;

use crate::sizes::{Dim, volume};
use crate::{ElementType, limits};

/// Integers up to this many are kept as numbers, on which shape arithmetic folds at once.
const MOST_INTEGERS: i64 = 64;

/// The elements of a tensor that never change, in row-major order.
#[derive(Clone, Debug)]
pub struct Constant {
    /// They may lie at any address.
    pub bytes: Bytes,
    /// The same only for the same bytes.
    pub digest: Digest,
}

impl Constant {
    /// Reads all the bytes.
    pub fn new(bytes: impl AsRef<[u8]> + Send + 'static) -> Self {
        Self { digest: Digest::of(bytes.as_ref()), bytes: Bytes::from_owner(bytes) }
    }
}

/// What is given for one of a model's inputs.
#[derive(Clone, Copy, Debug)]
pub struct Argument<'a> {
    /// A shape that the input [allows](crate::Port::check).
    pub shape: &'a [usize],
    /// All its elements, in the type that carries them. They are needed only if they decide a shape or a branch.
    pub bytes: Option<&'a [u8]>,
}

/// A tensor, or a sequence of them.
#[derive(Clone, Copy)]
pub struct Value<'b>(&'b Definition<'b>);

pub struct Definition<'b> {
    pub builder: &'b Builder<'b>,
    /// What stands for it on the ports of an operation. Ids rise in the order of creation.
    pub id: TensorId,
    pub ty: ElementType,
    pub shape: Vec<Dim<'b>>,
    pub source: Source<'b>,
    pub dependence: Dependence,
    pub name: Cell<&'b str>,
    /// What it is the dequantization of.
    pub quantized: OnceCell<Quantized<'b>>,
    /// The elements of the largest stored tensor that it comes from.
    largest_source: i64,
    /// Its elements, if they had to be computed.
    content: OnceCell<Constant>,
}

pub enum Source<'b> {
    /// The model's input with this number.
    Input(usize),
    Stored(Constant),
    /// A single float.
    Number(f64),
    /// A few integers, or no elements of any type.
    Integers(Vec<Dim<'b>>),
    /// One of the results of a step.
    Step(&'b Step<'b>, usize),
    Sequence(Vec<Value<'b>>),
}

/// The elements `(codes − zero) · scale`. The parameters broadcast against the codes.
#[derive(Clone, Copy)]
pub struct Quantized<'b> {
    pub codes: Value<'b>,
    pub scale: Value<'b>,
    /// Unless it is known to be 0.
    pub zero: Option<Value<'b>>,
}

/// What a value's elements can change with.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dependence {
    Nothing,
    Sizes,
    Data,
}

/// An operation whose outputs are not yet connected.
pub struct Step<'b> {
    pub op: Op,
    pub inputs: Vec<Value<'b>>,
    results: Vec<(ElementType, Vec<Dim<'b>>)>,
    /// The attributes that hold sizes, which `op` has only the present values of.
    attributes: Vec<(&'static str, Vec<Dim<'b>>)>,
    /// The title of the ONNX node.
    node: &'b str,
}

pub struct Builder<'b> {
    definitions: Arena<Definition<'b>>,
    steps: Arena<Step<'b>>,
    /// By the index of their ids.
    values: RefCell<Vec<Value<'b>>>,
    /// Only hands out ids.
    ids: RefCell<Graph>,
    arguments: &'b [Argument<'b>],
    /// The inputs whose elements have decided something.
    pub deciding: RefCell<BTreeSet<usize>>,
    evaluator: &'b Evaluator<'b>,
    /// The title of the node that is being translated.
    pub node: Cell<&'b str>,
    work: Cell<usize>,
    mistake: OnceCell<Error>,
}

impl<'b> Builder<'b> {
    pub fn new(arguments: &'b [Argument<'b>], evaluator: &'b Evaluator<'b>) -> Self {
        Self {
            definitions: Arena::new(),
            steps: Arena::new(),
            values: RefCell::default(),
            ids: RefCell::default(),
            arguments,
            deciding: RefCell::default(),
            evaluator,
            node: Cell::new(""),
            work: Cell::new(0),
            mistake: OnceCell::new(),
        }
    }

    /// Reports the first mistake, or that there has been too much work. Whatever repeats calls this each time.
    pub fn check(&self) -> Result<()> {
        self.work.update(|work| work + 1);
        if self.work.get() > limits::WORK {
            return Err(error!(
                Unsupported,
                "the model expands to more than the limit of {} nodes and tensors",
                limits::WORK
            ));
        }
        self.mistake.get().cloned().map_or(Ok(()), Err)
    }

    fn fail(&self, mistake: Error) {
        self.mistake.get_or_init(|| mistake);
    }

    pub fn define(&'b self, ty: ElementType, shape: &[Dim<'b>], source: Source<'b>) -> Value<'b> {
        let mut shape = shape.to_vec();
        if let Err(mistake) = check_shape(&shape) {
            self.fail(mistake);
            shape.fill(Dim::Fixed(1));
        }
        let varies = |dims: &[Dim]| dims.iter().any(|dim| dim.formula().is_some());
        let on_sizes = |varies: bool| if varies { Dependence::Sizes } else { Dependence::Nothing };
        let source = match source {
            Source::Sequence(_) => source,
            _ if shape.iter().any(|&size| size == 0) => Source::Integers(Vec::new()),
            _ => source,
        };
        let (dependence, largest_source) = match &source {
            Source::Input(_) | Source::Sequence(_) => (Dependence::Data, 0),
            Source::Stored(_) | Source::Number(_) => (Dependence::Nothing, volume(&shape).hint()),
            Source::Integers(integers) => (on_sizes(varies(integers)), 0),
            Source::Step(Step { inputs, attributes, .. }, _) => {
                let own = on_sizes(attributes.iter().any(|(_, dims)| varies(dims)));
                inputs.iter().fold((own, 0), |(dependence, largest), input| {
                    (dependence.max(input.dependence), input.largest_source.max(largest))
                })
            }
        };
        self.work.update(|work| work + 1);
        let value = Value(self.definitions.alloc(Definition {
            builder: self,
            id: self.ids.borrow_mut().tensor(Tensor::default()),
            ty,
            dependence: dependence.max(on_sizes(varies(&shape))),
            shape,
            source,
            name: Cell::new(""),
            quantized: OnceCell::new(),
            largest_source,
            content: OnceCell::new(),
        }));
        self.values.borrow_mut().push(value);
        value
    }

    /// A tensor whose elements are given in the type that carries them.
    pub fn stored(&'b self, ty: ElementType, shape: &[i64], constant: Constant) -> Value<'b> {
        let count = (constant.bytes.len() / ty.carrier().bytes(1)) as i64;
        let element = |index| Scalar::read(ty.carrier(), &constant.bytes, index as usize);
        let source = match (ty.is_float(), count) {
            (true, 1) => Source::Number(element(0).as_f64()),
            (false, ..=MOST_INTEGERS) => Source::Integers((0..count).map(|at| element(at).as_i64().into()).collect()),
            _ => Source::Stored(constant),
        };
        self.define(ty, &Vec::from_iter(shape.iter().map(|&size| size.into())), source)
    }

    pub fn table(&'b self, ty: ElementType, shape: &[i64], elements: impl IntoIterator<Item = Scalar>) -> Value<'b> {
        self.stored(ty, shape, Constant::new(ty.carrying(elements)))
    }

    /// A list of `int64`.
    pub fn list(&'b self, integers: &[Dim<'b>]) -> Value<'b> {
        self.define(ElementType::Int64, &dims![integers.len() as i64], Source::Integers(integers.to_vec()))
    }

    /// A tensor that has one value everywhere. An integer type takes the nearest that it has.
    pub fn full(&'b self, ty: ElementType, shape: &[Dim<'b>], value: f64) -> Value<'b> {
        let source = match ty.range() {
            Some((least, greatest)) => Source::Integers(vec![(value as i64).clamp(least, greatest).into()]),
            None => Source::Number(value),
        };
        self.define(ty, &[], source).expand(shape)
    }

    pub fn sequence(&'b self, tensors: Vec<Value<'b>>) -> Value<'b> {
        self.define(ElementType::Float, &[], Source::Sequence(tensors))
    }

    /// The result of an operation, which must have this shape.
    pub fn apply(&'b self, op: impl Into<Op>, ty: ElementType, shape: &[Dim<'b>]) -> Value<'b> {
        let [result] = self.step(op, Vec::new(), [(ty, shape)]);
        result
    }

    /// The results of an operation, in the order of its ports. `attributes` are those of its own that hold sizes.
    pub fn step<const N: usize>(
        &'b self,
        op: impl Into<Op>,
        attributes: Vec<(&'static str, Vec<Dim<'b>>)>,
        results: [(ElementType, &[Dim<'b>]); N],
    ) -> [Value<'b>; N] {
        let op = op.into();
        let inputs = Vec::from_iter(op.inputs().into_iter().map(|id| self.values.borrow()[id.index()]));
        let lacks_elements = inputs.iter().any(|input| input.is_empty());
        let shapes = results.iter().map(|&(ty, shape)| (ty, shape.to_vec())).collect();
        let step = &*self.steps.alloc(Step { op, inputs, results: shapes, attributes, node: self.node.get() });
        let values: [_; N] =
            std::array::from_fn(|at| self.define(results[at].0, results[at].1, Source::Step(step, at)));
        if lacks_elements && !values.iter().all(|value| value.is_empty()) {
            self.fail(error!(Unsupported, "it has an input without elements, but a result with some"));
        }
        values
    }
}

fn check_shape(shape: &[Dim]) -> Result<()> {
    ensure!(shape.len() <= RANK, Unsupported, "a tensor would have rank {}; the limit is {RANK}", shape.len());
    ensure!(shape.iter().all(|&size| size >= 0), "a tensor would have the shape {shape:?}");
    // At other sizes the graph's own validation checks this.
    let count = shape.iter().fold(1_i64, |count, size| count.saturating_mul(size.hint().max(1)));
    ensure!(count <= ELEMENTS, "a tensor of shape {shape:?} would have more than 2^48 elements");
    Ok(())
}

impl<'b> Deref for Value<'b> {
    type Target = Definition<'b>;

    fn deref(&self) -> &Self::Target {
        self.0
    }
}

impl<'b> Value<'b> {
    pub fn rank(self) -> usize {
        self.shape.len()
    }

    pub fn volume(self) -> Dim<'b> {
        volume(&self.shape)
    }

    pub fn is_empty(self) -> bool {
        self.integers_at_hand().is_some_and(<[_]>::is_empty)
    }

    /// The shape, which must have this rank.
    pub fn dims<const RANK: usize>(self) -> Result<[Dim<'b>; RANK]> {
        self.shape[..]
            .try_into()
            .map_err(|_| error!(Invalid, "a tensor has shape {:?}, but needs rank {RANK}", self.shape))
    }

    /// One of its axes. A negative one counts from the end.
    pub fn axis(self, axis: i64) -> Result<usize> {
        axis_among(axis, self.rank())
    }

    /// The shape with another size along one axis.
    pub fn shape_with(self, axis: usize, size: impl Into<Dim<'b>>) -> Vec<Dim<'b>> {
        let mut shape = self.shape.clone();
        shape[axis] = size.into();
        shape
    }

    /// The operation that computes it, and that one's inputs.
    pub fn producer(self) -> Option<(&'b Op, &'b [Value<'b>])> {
        if let Source::Step(step, 0) = self.0.source { Some((&step.op, &step.inputs)) } else { None }
    }

    fn integers_at_hand(self) -> Option<&'b [Dim<'b>]> {
        if let Source::Integers(integers) = &self.0.source { Some(integers) } else { None }
    }

    /// Keeps a mistake, and gives a value to go on with.
    fn mistaken(self, shape: &[Dim<'b>], mistake: Error) -> Self {
        self.builder.fail(mistake);
        self.builder.define(self.ty, shape, Source::Number(0.0))
    }
}
