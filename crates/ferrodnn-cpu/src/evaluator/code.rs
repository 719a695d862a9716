//! Turns a task into tile programs, and says where each of their parameters is found.
//!
//! A program reads and writes tensors whose rows are dense where they lie. Other tensors are staged through buffers. What
//! changes only by column is computed once for a tile, by a program of its own. So are the offsets of each gather, which
//! then fills a buffer.

use ferrodnn_ir::{Binary, Body, DataType, Kind, Op, Store, Type, ValueId};

use super::access::Access;
use super::gather::Gather;
use super::task::{JoinedSpace, Output, Pace, Port, Task, element_type, given_type};
use super::transfer::staged_type;
use crate::prefetch::PREFETCHED_BYTES;
use crate::scalar::{self, Input, Parameter, Program, Shape};
use crate::simd::MOST_LANES;
use crate::tile::Extent;

/// The elements of a buffer: a few of them fit in the first-level cache.
pub(super) const BUFFER_LEN: usize = 2048;
/// The most columns of a tile. It bounds the terms that one lane sums.
const WIDEST: usize = 4096;
/// The most elements that a store is fetched ahead.
const STORE_LEAD: usize = 1024;

/// Where a parameter's elements are.
#[derive(Clone)]
pub(super) enum Binding {
    Tensor(Access),
    Port(usize),
    Buffer(usize),
    /// A buffer with one element for each row.
    Column(usize),
    /// The index with these weights, in place of an address.
    Index(Vec<usize>),
}

/// A tensor that passes through a buffer.
pub(super) struct Staging {
    pub access: Access,
    /// The size of its blocks, if it has one element for each.
    pub blocks: Option<Vec<usize>>,
    pub buffer: usize,
    pub parameter: Parameter,
}

pub(super) struct Stage {
    pub program: Program,
    pub bindings: Vec<(Binding, Parameter)>,
}

/// A gather, with the code `C` for its offsets.
pub(super) struct Gathering<C> {
    /// What computes each term of the offsets, with its buffer and its shape.
    pub terms: Vec<(C, usize, Shape)>,
    pub gather: Gather,
    pub to: Binding,
}

/// For each tile, in this order.
pub(super) struct Code {
    /// In a turned space, the ports that are transposed: each with its buffer and its type.
    pub turned_ports: Vec<(usize, usize, DataType)>,
    pub loads: Vec<Staging>,
    pub gathers: Vec<Gathering<Stage>>,
    /// It runs on one row.
    pub columns: Option<Stage>,
    /// There is none if a gather fills the only tensor.
    pub points: Option<Stage>,
    pub stores: Vec<Staging>,
    pub buffers: usize,
    /// The most columns that it is given at once.
    pub width: usize,
    /// The tensors that pass through the caches at every point, and are too large to stay there.
    pub traffic: Vec<Access>,
}

impl Code {
    /// Stores of at least `streamed_bytes` go past the caches, if the task's pace is that of memory.
    pub fn new(task: &Task, space: &JoinedSpace, body: Body, streamed_bytes: usize) -> Self {
        let given = |value: ValueId| task.given.iter().find(|(own, _)| *own == value).map(|&(_, port)| port);
        let shapes = body.propagate(|op, shapes: &[Shape]| match (given(shapes.len()), op, op.strides()) {
            (Some(port), ..) => port.shape,
            (_, Op::LoadBlock(..), _) => Shape::FULL,
            (.., strides) => {
                let own = |strides: &[usize]| Shape {
                    by_row: strides[space.row_axis()] != 0,
                    by_col: strides.last() != Some(&0),
                };
                op.operands().map(|x| shapes[x]).fold(strides.map_or(Shape::UNIFORM, own), Shape::or)
            }
        });
        let (lead, streamed_bytes) = match task.pace {
            Pace::Arithmetic => (0, usize::MAX),
            Pace::Memory { lead } => (lead, streamed_bytes),
        };
        let ports = task.given.iter().enumerate();
        let known = Vec::from_iter(ports.clone().map(|(buffer, &(value, port))| {
            let parameter = Parameter { data_type: given_type(&body, value), shape: port.shape };
            (value, if space.is_turned { Binding::Buffer(buffer) } else { Binding::Port(port.number) }, parameter)
        }));
        let turned = ports.map(|(buffer, &(value, port))| (port.number, buffer, given_type(&body, value)));
        let turned_ports = Vec::from_iter(turned.filter(|_| space.is_turned));
        let width = space.width(task.widest);
        let (loads, stores, traffic) = Default::default();
        let mut binder = Binder {
            space,
            body,
            shapes,
            known,
            lead,
            width,
            bindings: Vec::new(),
            loads,
            stores,
            buffers: turned_ports.len(),
            traffic,
        };

        let stored_gather = binder.stored_gather(&task.outputs);
        let mut outputs =
            if stored_gather.is_some() { Vec::new() } else { binder.outputs(&task.outputs, streamed_bytes) };
        let own_bindings = std::mem::take(&mut binder.bindings);
        let roots =
            outputs.iter().flat_map(|output| output.values()).chain(stored_gather.iter().map(|(value, _)| *value));
        let needed = binder.body.needs(roots, |value| binder.is_known(value));
        let tensor_of = |value| stored_gather.clone().filter(|(own, _)| *own == value).map(|(_, tensor)| tensor);
        let needed = (0..needed.len()).filter(|&value| needed[value]);
        let gathers = needed.filter_map(|value| binder.gather(value, tensor_of(value))).collect();
        let hoisted = binder.hoist(&outputs);
        let columns = (!hoisted.is_empty()).then(|| binder.columns(&hoisted));
        binder.bindings = own_bindings;
        let points = stored_gather.is_none().then(|| binder.stage(&mut outputs));
        let Binder { loads, stores, buffers, traffic, .. } = binder;
        Self { turned_ports, loads, gathers, columns, points, stores, buffers, width, traffic }
    }

    pub fn limits(&self) -> TileLimits {
        let fills_buffers = !self.turned_ports.is_empty()
            || self.loads.iter().chain(&self.stores).any(|staging| staging.parameter.shape.by_row)
            || self.gathers.iter().any(|Gathering { terms, gather, to }| {
                let is_buffered = matches!(to, Binding::Buffer(_)) && gather.parameter.shape.by_row;
                is_buffered || terms.iter().any(|(.., shape)| *shape == Shape::FULL)
            });
        TileLimits {
            rows: if self.gathers.is_empty() { usize::MAX } else { BUFFER_LEN },
            cols: if self.buffers > 0 { BUFFER_LEN } else { WIDEST },
            points: if fills_buffers { BUFFER_LEN } else { usize::MAX },
        }
    }
}

/// The most rows, columns and points of a tile.
#[derive(Clone, Copy)]
pub(super) struct TileLimits {
    rows: usize,
    cols: usize,
    points: usize,
}

impl TileLimits {
    /// The largest tile of at most this many columns.
    #[inline]
    pub fn largest(self, cols: usize) -> Extent {
        let cols = cols.min(self.cols);
        // Tiles are transposed in squares.
        let whole_squares = |rows: usize| if rows > MOST_LANES { rows - rows % MOST_LANES } else { rows };
        Extent { rows: if self.points == usize::MAX { self.rows } else { whole_squares(self.points / cols) }, cols }
    }
}

struct Binder<'a> {
    space: &'a JoinedSpace,
    body: Body,
    /// By value.
    shapes: Vec<Shape>,
    /// The values that need no computing.
    known: Vec<(ValueId, Binding, Parameter)>,
    lead: usize,
    /// The most columns of a tile.
    width: usize,
    /// Those of the stage in hand.
    bindings: Vec<(Binding, Parameter)>,
    loads: Vec<Staging>,
    stores: Vec<Staging>,
    buffers: usize,
    traffic: Vec<Access>,
}

impl Binder<'_> {
    fn bind(&mut self, binding: Binding, data_type: DataType, shape: Shape) -> usize {
        self.bindings.push((binding, Parameter { data_type, shape }));
        self.bindings.len() - 1
    }

    fn buffer(&mut self) -> usize {
        self.buffers += 1;
        self.buffers - 1
    }

    fn staging(&mut self, access: Access, blocks: Option<Vec<usize>>, shape: Shape) -> (Staging, usize) {
        let (buffer, data_type) = (self.buffer(), staged_type(access.view.data_type));
        let staging = Staging { access, blocks, buffer, parameter: Parameter { data_type, shape } };
        (staging, self.bind(Binding::Buffer(buffer), data_type, shape))
    }

    /// The bytes to the element that is reached this many points later, in this tile or in one below it.
    fn ahead(&self, access: &Access, points: usize) -> usize {
        let is_narrow = self.width <= points && access.row_stride > self.width;
        let bytes = access.view.data_type.bytes(if is_narrow {
            points.div_ceil(self.width) * access.row_stride
        } else {
            points
        });
        // Beyond what an instruction can address, the rows are so long that the processor sees the pattern itself.
        if bytes < 1 << 30 { bytes } else { 0 }
    }

    fn is_known(&self, value: ValueId) -> bool {
        self.known.iter().any(|(own, ..)| *own == value)
    }

    fn needs(&self, outputs: &[scalar::Output]) -> Vec<bool> {
        self.body.needs(outputs.iter().flat_map(|output| output.values()), |value| self.is_known(value))
    }

    fn outputs(&mut self, outputs: &[Output], streamed_bytes: usize) -> Vec<scalar::Output> {
        let (mut stores, mut bound) = (std::mem::take(&mut self.body.stores).into_iter(), Vec::new());
        for output in outputs {
            let mut port = |Port { number, shape }, value| {
                self.bind(Binding::Port(number), element_type(self.body.type_of(value)), shape)
            };
            bound.push(match *output {
                Output::Copy(value, to) => {
                    scalar::Output::Store { parameter: port(to, value), value, is_streamed: false }
                }
                Output::Pair([low, high], to) => scalar::Output::Pair { parameter: port(to, low), low, high },
                Output::Word(value, Port { number, shape }) => {
                    let parameter = self.bind(Binding::Port(number), DataType::Int32, shape);
                    scalar::Output::Store { parameter, value, is_streamed: false }
                }
                Output::Reduce(value, reduction, to) => {
                    scalar::Output::Reduce { parameter: port(to, value), value, reduction }
                }
                Output::Store(_) => {
                    let store = stores.next().expect("the body has the stores among the outputs");
                    let access = Access::new(&store.view, self.space.row_axis());
                    bound.extend(self.store(access, store.value, streamed_bytes));
                    continue;
                }
            });
        }
        bound
    }

    /// The store, and perhaps a prefetch for it.
    fn store(&mut self, access: Access, mut value: ValueId, streamed_bytes: usize) -> Vec<scalar::Output> {
        let data_type = access.view.data_type;
        let is_direct = Parameter::can_hold(data_type) && access.has_dense_rows();
        let is_streamed = is_direct && data_type.bits() >= 32 && access.bytes >= streamed_bytes;
        // A store that is not streamed has to read its line first.
        let is_fetched = !is_streamed && access.bytes >= PREFETCHED_BYTES;
        self.traffic.extend(is_fetched.then(|| access.clone()));
        if is_direct {
            let lead = self.ahead(&access, self.lead.min(STORE_LEAD));
            let parameter = self.bind(Binding::Tensor(access), data_type, Shape::FULL);
            let prefetch = scalar::Output::Prefetch { parameter, lead };
            let store = scalar::Output::Store { parameter, value, is_streamed };
            return [store].into_iter().chain((is_fetched && lead > 0).then_some(prefetch)).collect();
        }
        // A double is rounded once, and not by way of the buffer's `f32`.
        if self.body.type_of(value) == Type::F64 && data_type.bits() < 32 {
            self.shapes.push(self.shapes[value]);
            self.body.ops.push(Op::Round(data_type, value));
            value = self.body.ops.len() - 1;
        }
        let (staging, parameter) = self.staging(access, None, Shape::FULL);
        self.stores.push(staging);
        vec![scalar::Output::Store { parameter, value, is_streamed: false }]
    }

    /// If the value is a gather that the caller does not have, how it is fetched: into a tensor, or else into a buffer. It is
    /// known from then on.
    fn gather(&mut self, value: ValueId, tensor: Option<Access>) -> Option<Gathering<Stage>> {
        let (&Op::Gather { ref view, offset, reach }, false) = (&self.body.ops[value], self.is_known(value)) else {
            return None;
        };
        let (access, own_type) = (Access::new(view, self.space.row_axis()).reaching(reach), view.data_type);
        let is_separable = |x: ValueId, y: ValueId| !self.shapes[x].by_col && self.shapes[y] == Shape::BY_COL;
        let terms = match self.body.ops[offset] {
            Op::Binary(Binary::Add, x, y) if !self.is_known(offset) && (is_separable(x, y) || is_separable(y, x)) => {
                vec![x, y]
            }
            _ => vec![offset],
        };
        let terms = Vec::from_iter(terms.into_iter().map(|term| {
            let (buffer, shape) = (self.buffer(), self.shapes[term]);
            let binding = if shape.by_col { Binding::Buffer(buffer) } else { Binding::Column(buffer) };
            let parameter = self.bind(binding, DataType::Int64, shape.or(Shape::BY_COL));
            (self.stage(&mut vec![scalar::Output::Store { parameter, value: term, is_streamed: false }]), buffer, shape)
        }));
        let data_type = if Parameter::can_hold(own_type) { own_type } else { staged_type(own_type) };
        let (to, shape) = match tensor {
            Some(tensor) => (Binding::Tensor(tensor), Shape::FULL),
            None => (Binding::Buffer(self.buffer()), self.shapes[value]),
        };
        let parameter = Parameter { data_type, shape };
        self.known.push((value, to.clone(), parameter));
        Some(Gathering { terms, gather: Gather { access, reach, parameter }, to })
    }

    /// The value and its tensor, if all that a task does is to store what it gathers, as it is.
    fn stored_gather(&self, outputs: &[Output]) -> Option<(ValueId, Access)> {
        let ([Output::Store(_)], [Store { view, value, .. }]) = (outputs, &self.body.stores[..]) else { return None };
        let Op::Gather { view: source, .. } = &self.body.ops[*value] else { return None };
        let access = Access::new(view, self.space.row_axis());
        let is_copy = source.data_type == view.data_type && Parameter::can_hold(view.data_type);
        (is_copy && access.has_dense_rows() && !self.is_known(*value)).then_some((*value, access))
    }

    /// The computed floats that change only by column, and that something which changes by row too reads.
    fn hoist(&self, outputs: &[scalar::Output]) -> Vec<ValueId> {
        let (ops, needed) = (&self.body.ops, self.needs(outputs));
        let is_computed =
            |value: ValueId| needed[value] && !self.is_known(value) && ops[value].operands().next().is_some();
        let readers = (0..ops.len()).filter(|&value| is_computed(value) && self.shapes[value] == Shape::FULL);
        let mut hoisted = Vec::from_iter(readers.flat_map(|reader| ops[reader].operands()));
        hoisted.retain(|&value| {
            is_computed(value) && self.shapes[value] == Shape::BY_COL && self.body.kind(value) == Kind::Float
        });
        hoisted.sort();
        hoisted.dedup();
        hoisted
    }

    fn columns(&mut self, hoisted: &[ValueId]) -> Stage {
        let buffers = Vec::from_iter(hoisted.iter().map(|&value| {
            let parameter = Parameter { data_type: element_type(self.body.type_of(value)), shape: Shape::BY_COL };
            (value, Binding::Buffer(self.buffer()), parameter)
        }));
        let outputs = buffers.iter().map(|(value, buffer, parameter)| {
            let parameter = self.bind(buffer.clone(), parameter.data_type, parameter.shape);
            scalar::Output::Store { parameter, value: *value, is_streamed: false }
        });
        let mut outputs = Vec::from_iter(outputs);
        let stage = self.stage(&mut outputs);
        self.known.extend(buffers);
        stage
    }

    /// Binds what the outputs are computed from.
    fn stage(&mut self, outputs: &mut Vec<scalar::Output>) -> Stage {
        let needed = self.needs(outputs);
        let inputs = (0..needed.len()).filter(|&value| needed[value]);
        let inputs = Vec::from_iter(inputs.filter_map(|value| Some((value, self.input(value, outputs)?))));
        let bindings = std::mem::take(&mut self.bindings);
        let parameters = bindings.iter().map(|&(_, parameter)| parameter).collect();
        Stage { program: scalar::lower(&self.body, parameters, &inputs, outputs), bindings }
    }

    /// Where a value comes from, unless it is computed. A large tensor gets a prefetch among the outputs.
    fn input(&mut self, value: ValueId, outputs: &mut Vec<scalar::Output>) -> Option<Input> {
        if let Some((_, binding, parameter)) = self.known.iter().find(|(own, ..)| *own == value).cloned() {
            return Some(Input::Element(self.bind(binding, parameter.data_type, parameter.shape)));
        }
        let (shape, op) = (self.shapes[value], self.body.ops[value].clone());
        if let Op::Index(weights) = op {
            let greatest = weights.iter().zip(&self.space.dims).map(|(weight, size)| weight * (size - 1)).sum();
            let weight = weights[weights.len() - 1];
            let parameter = self.bind(Binding::Index(weights), DataType::Int64, Shape { by_col: false, ..shape });
            return Some(Input::Index { parameter, weight, greatest });
        }
        let access = Access::new(op.view()?, self.space.row_axis());
        let (data_type, blocks) =
            (access.view.data_type, if let Op::LoadBlock(_, blocks) = op { Some(blocks) } else { None });
        let is_fetched = shape.by_col && blocks.is_none() && access.bytes >= PREFETCHED_BYTES;
        self.traffic.extend(is_fetched.then(|| access.clone()));
        if blocks.is_none() && Parameter::can_hold(data_type) && access.col_stride <= 1 {
            let (lead, parameter) =
                (self.ahead(&access, self.lead), self.bind(Binding::Tensor(access), data_type, shape));
            outputs.extend((is_fetched && lead > 0).then_some(scalar::Output::Prefetch { parameter, lead }));
            return Some(Input::Element(parameter));
        }
        let (staging, parameter) = self.staging(access, blocks, shape.or(Shape::BY_COL));
        self.loads.push(staging);
        Some(Input::Element(parameter))
    }
}
