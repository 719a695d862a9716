//! The rules that every program keeps, from lowering to the device.

use std::collections::BTreeSet;

use crate::{
    Binary, Body, Contraction, DataType, Form, Kind, Loop, Op, Primitive, Program, Role, Scan, Scatter, Sort, Type,
    Unary, View,
};

type Verdict = Result<(), String>;

macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(format!($($message)*));
        }
    };
}

/// How far a buffer has come.
#[derive(PartialEq)]
enum State {
    /// With the offsets of the parts that are written.
    Filling(BTreeSet<usize>),
    /// It was given, or has been read.
    Final,
}

impl State {
    fn is_empty(&self) -> bool {
        matches!(self, Self::Filling(starts) if starts.is_empty())
    }
}

impl Program {
    /// Names the first kernel and rule that are broken. That is always a fault of ferrodnn's, so only tests ask.
    pub fn verify(&self) -> Verdict {
        let is_given = |role| matches!(role, Role::Input | Role::HostScalar);
        let mut states = Vec::from_iter(self.buffers().iter().map(|buffer| match is_given(buffer.role) {
            true => State::Final,
            false => State::Filling(BTreeSet::new()),
        }));
        // An output that is run in place starts with the input's elements.
        for (_, output) in &self.in_place {
            states[output.buffer.index()] = State::Filling(BTreeSet::from([output.span()]));
        }
        for (at, kernel) in self.kernels().iter().enumerate() {
            self.verify_kernel(&kernel.primitive, &mut states)
                .map_err(|rule| format!("kernel {at}, for {:?}: {rule}", kernel.nodes))?;
        }
        let unwritten =
            self.buffers().iter().zip(states).find(|(buffer, state)| buffer.role == Role::Output && state.is_empty());
        unwritten.map_or(Ok(()), |(buffer, _)| Err(format!("no kernel writes the output {:?}", buffer.name)))
    }

    /// Only that every view lies in its buffer.
    pub(crate) fn verify_views(&self) -> Verdict {
        self.kernels().iter().try_for_each(|kernel| self.verify_views_of(&kernel.primitive))
    }

    fn verify_views_of(&self, primitive: &Primitive) -> Verdict {
        for view in primitive.reads() {
            self.verify_view(&reached(primitive, view))?;
        }
        for op in primitive.body().iter().flat_map(|(_, body)| &body.ops) {
            if let Op::Gather { view, reach, .. } = op {
                self.verify_view(&view.with_axes(view.axes().chain([(*reach, 1)])))?;
            }
        }
        primitive.writes().into_iter().try_for_each(|view| self.verify_view(view))
    }

    fn verify_kernel(&self, primitive: &Primitive, states: &mut [State]) -> Verdict {
        self.verify_views_of(primitive)?;
        for view in primitive.reads() {
            let before = std::mem::replace(&mut states[view.buffer.index()], State::Final);
            let is_updated = matches!(primitive, Primitive::Scatter(scatter) if scatter.target.buffer == view.buffer);
            let is_callers = is_updated && self.buffer(view.buffer).role == Role::Output;
            require!(is_callers || !before.is_empty(), "{view} is read before it is written");
            require!(!is_updated || before != State::Final, "{view} is updated after it is read");
        }
        for view in primitive.writes().into_iter().filter(|_| !matches!(primitive, Primitive::Scatter(_))) {
            let State::Filling(starts) = &mut states[view.buffer.index()] else {
                return Err(format!("{view} is written after it is given or read"));
            };
            require!(starts.insert(view.offset), "{view} has its elements already");
        }
        match primitive {
            Primitive::Loop(kernel) => verify_loop(kernel, 0),
            Primitive::Maps(maps) => maps.iter().try_for_each(|map| verify_loop(map, 0)),
            Primitive::Contraction(contraction) => verify_contraction(contraction),
            Primitive::Scatter(scatter) => verify_scatter(scatter),
            Primitive::Sort(Sort { keys, order, .. }) => {
                let (n, k) = (keys.dims.split_last(), order.dims.split_last());
                require!(n.zip(k).is_some_and(|(n, k)| n.1 == k.1 && k.0 <= n.0), "{order:#} cannot order {keys:#}");
                require!(is_wide(keys) && order.data_type == DataType::Int64, "a sort takes other types");
                Ok(())
            }
            Primitive::Scan(Scan { input, output }) => {
                require!(!input.dims.is_empty() && input.dims == output.dims, "{output:#} is no scan of {input:#}");
                require!(is_wide(input) && input.data_type == output.data_type, "a scan takes other types");
                Ok(())
            }
            Primitive::Window(_) | Primitive::Attention(_) | Primitive::Opaque(_) => Ok(()),
        }
    }

    fn verify_view(&self, view: &View) -> Verdict {
        let buffer = self.buffer(view.buffer);
        require!(view.data_type == buffer.data_type, "{view} takes {} for {}", buffer.data_type, view.data_type);
        require!(view.dims.len() == view.strides.len() && !view.dims.contains(&0), "{view:#} is no tensor");
        require!(view.offset + view.span() <= buffer.len, "{view:#} ends past its buffer");
        Ok(())
    }
}

/// The elements that a load reaches. One of blocks has the dims of its space.
fn reached(primitive: &Primitive, view: &View) -> View {
    let mut bodies = Vec::from_iter(primitive.body().map(|(_, body)| body));
    if let Primitive::Contraction(contraction) = primitive {
        bodies.extend(contraction.operands().filter_map(|operand| operand.prologue.as_ref()));
    }
    let blocks = bodies.iter().flat_map(|body| &body.ops).find_map(|op| match op {
        Op::LoadBlock(own, block) if own == view => {
            Some(view.dims.iter().zip(block).map(|(size, block)| size.div_ceil(*block)))
        }
        _ => None,
    });
    View { dims: blocks.map_or_else(|| view.dims.clone(), Vec::from_iter), ..view.clone() }
}

fn is_wide(view: &View) -> bool {
    view.data_type == view.data_type.widened()
}

fn verify_scatter(Scatter { index, source, target, combine, .. }: &Scatter) -> Verdict {
    let fits = source.dims.get(..1) == Some(&index.dims) && source.dims.get(1..) == target.dims.get(1..);
    require!(fits, "{index:#} cannot place {source:#} in {target:#}");
    require!(matches!(index.data_type, DataType::Int32 | DataType::Int64), "{index} holds no indices");
    let suits = if combine.is_some() { is_wide(target) } else { target.data_type.bits() >= 8 };
    require!(suits && source.data_type == target.data_type, "a scatter takes other types");
    Ok(())
}

fn verify_contraction(contraction: &Contraction) -> Verdict {
    let Contraction { form, pairs, dims, .. } = contraction;
    require!(!pairs.is_empty(), "there is nothing to multiply");
    for pair in pairs {
        let (a, b) = (&pair.a.view.dims, &pair.b.view.dims);
        require!((a, b) == (&pairs[0].a.view.dims, &pairs[0].b.view.dims), "the pairs differ in their dims");
        if let (Form::Matmul, [batch @ .., m, n], Some(&k)) = (form, &dims[..], a.last()) {
            let fits = *a == [batch, &[*m, k]].concat() && *b == [batch, &[k, *n]].concat();
            require!(fits, "{a:?} times {b:?} is not {dims:?}");
        }
    }
    for operand in contraction.operands() {
        let Some(prologue) = &operand.prologue else { continue };
        require!(prologue.stores.len() == 1, "a prologue gives one value");
        require!(!prologue.gathers(), "a prologue gathers");
        verify_body(prologue, &operand.view.dims, 0, false)?;
    }
    let epilogue = contraction.epilogue_loop();
    verify_loop(&epilogue, pairs.len())?;
    require!(!epilogue.body.gathers(), "an epilogue gathers");
    require!(epilogue.passes().len() == 1, "an epilogue has one pass");
    Ok(())
}

fn verify_loop(kernel: &Loop, accumulators: usize) -> Verdict {
    let Loop { dims, reduced, body } = kernel;
    require!(reduced.len() == dims.len(), "{reduced:?} are not flags of {dims:?}");
    require!(dims.iter().zip(reduced).all(|(&size, &reduced)| size > 1 || !reduced), "an axis of size 1 is reduced");
    verify_body(body, dims, accumulators, kernel.reduces())?;
    require!(kernel.stores_each_element_once(), "an element is stored twice");
    Ok(())
}

fn verify_body(body: &Body, dims: &[usize], accumulators: usize, may_reduce: bool) -> Verdict {
    for (value, op) in body.ops.iter().enumerate() {
        require!(op.operands().all(|x| x < value), "v{value} reads a value that comes later");
        require!(
            op.strides().is_none_or(|strides| strides.len() == dims.len()),
            "v{value} has other axes than {dims:?}"
        );
        require!(op.view().is_none_or(|view| view.dims == dims), "v{value} has other dims than {dims:?}");
        let types = Vec::from_iter(op.operands().map(|x| body.type_of(x)));
        require!(takes(op, &types), "v{value} cannot take {types:?}");
        require!(
            !matches!(*op, Op::Accumulator(_, number) if number >= accumulators),
            "v{value} reads no operand pair"
        );
        require!(may_reduce || !matches!(op, Op::Reduce(..)), "v{value} reduces over no axis");
    }
    for store in &body.stores {
        let view = &store.view;
        require!(store.value < body.ops.len() && view.dims == dims, "the store to {view} does not fit its body");
        let own = body.type_of(store.value);
        require!(own.kind() == Kind::of(view.data_type), "{view} holds {} and is given {own}", view.data_type);
    }
    Ok(())
}

/// Whether an operation is defined for operands of these types.
fn takes(op: &Op, types: &[Type]) -> bool {
    let are_alike = |types: &[Type]| types.iter().all(|&own| own == types[0]);
    let all = |kinds: &[Kind]| are_alike(types) && kinds.contains(&types[0].kind());
    match *op {
        Op::Constant(..) | Op::Load(_) | Op::LoadBlock(..) | Op::Index(_) | Op::Accumulator(..) | Op::Cast(..) => true,
        Op::Unary(Unary::Not, _) | Op::Binary(Binary::And | Binary::Or, ..) => all(&[Kind::Bool]),
        Op::Binary(Binary::Rem, ..) => all(&[Kind::Float]),
        Op::Binary(function, ..) if function.is_bitwise() => all(&[Kind::Int]),
        Op::Unary(Unary::Neg | Unary::Abs, _) | Op::Binary(..) => all(&[Kind::Int, Kind::Float]),
        Op::Reduce(reduction, _) if reduction.combiner().is_some() => all(&[Kind::Int, Kind::Float]),
        Op::Unary(..) | Op::MulAdd(..) | Op::RoundUp(..) | Op::Reduce(..) => all(&[Kind::Float]),
        Op::Select(..) => types[0] == Type::Bool && are_alike(&types[1..]),
        Op::Round(data_type, _) => all(&[Kind::of(data_type)]),
        Op::Gather { .. } | Op::Wrap(..) | Op::Uniform(..) => all(&[Kind::Int]),
    }
}
