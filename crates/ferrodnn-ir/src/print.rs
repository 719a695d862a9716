//! A program as text, for people and for snapshots. Nothing reads it back.
//!
//! A view is written `%buffer+offset[strides]`, with its dims before the strides where no space gives them.

use std::fmt::{self, Display, Formatter};

use crate::{Body, Contraction, Form, Kernel, Op, Operand, Primitive, Program, Role, Scalar, Store, Type, View};

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut is_used = vec![false; self.buffers().len()];
        for Kernel { primitive, .. } in self.kernels() {
            primitive.reads().iter().chain(&primitive.writes()).for_each(|view| is_used[view.buffer.index()] = true);
        }
        for (number, buffer) in self.buffers().iter().enumerate().filter(|&(number, _)| is_used[number]) {
            let role = match buffer.role {
                Role::Input => "input",
                Role::HostScalar => "host scalar",
                Role::Output => "output",
                Role::Temporary => "temporary",
                Role::Constant(_) => "constant",
            };
            writeln!(f, "%{number} = {role} {:?}: {} × {}", buffer.name, buffer.data_type, buffer.len)?;
        }
        self.kernels().iter().try_for_each(|kernel| write!(f, "{kernel}"))
    }
}

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.primitive.title())?;
        let nodes = &self.nodes;
        match &self.primitive {
            Primitive::Loop(kernel) => {
                writeln!(f, " {} for {nodes:?}", Space(&kernel.dims, &kernel.reduced))?;
                write_body(f, &kernel.body, "  ")
            }
            Primitive::Contraction(contraction) => {
                writeln!(f, " {} for {nodes:?}", Space(&contraction.dims, &contraction.reduced))?;
                write_contraction(f, contraction)
            }
            other => {
                writeln!(f, " for {nodes:?}")?;
                other.reads().iter().try_for_each(|view| writeln!(f, "  read {view:#}"))?;
                other.writes().iter().try_for_each(|view| writeln!(f, "  write {view:#}"))
            }
        }
    }
}

/// The alternate form has the dims too.
impl Display for View {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let offset = if self.offset > 0 { format!("+{}", self.offset) } else { String::new() };
        let dims = if f.alternate() { format!(" {:?} by ", self.dims) } else { String::new() };
        write!(f, "%{}{offset}{dims}{:?}", self.buffer.index(), self.strides)
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&lowercase(self))
    }
}

/// The dims, with `Σ` before each that is reduced.
struct Space<'a>(&'a [usize], &'a [bool]);

impl Display for Space<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let axes =
            self.0.iter().zip(self.1).map(|(size, &reduced)| format!("{}{size}", if reduced { "Σ" } else { "" }));
        write!(f, "[{}]", Vec::from_iter(axes).join(", "))
    }
}

fn lowercase(name: impl fmt::Debug) -> String {
    format!("{name:?}").to_lowercase()
}

fn write_contraction(f: &mut Formatter<'_>, contraction: &Contraction) -> fmt::Result {
    if let Form::Convolution(convolution) = &contraction.form {
        let slides = convolution.slides.iter().map(|slide| (slide.stride, slide.dilation, slide.padding));
        let (slides, flipped) = (Vec::from_iter(slides), if convolution.flipped { ", flipped" } else { "" });
        writeln!(f, "  groups {}, (stride, dilation, padding) {slides:?}{flipped}", convolution.groups)?;
    }
    for (number, pair) in contraction.pairs.iter().enumerate() {
        for (side, Operand { view, prologue }) in [('a', &pair.a), ('b', &pair.b)] {
            writeln!(f, "  {side}{number} = {view:#}{}", if prologue.is_some() { ", computed by" } else { "" })?;
            prologue.iter().try_for_each(|body| write_body(f, body, "    "))?;
        }
    }
    write_body(f, &contraction.epilogue, "  ")
}

fn write_body(f: &mut Formatter<'_>, body: &Body, indent: &str) -> fmt::Result {
    for (value, op) in body.ops.iter().enumerate() {
        let name = match op {
            Op::Constant(_, Scalar::Int(constant)) => constant.to_string(),
            Op::Constant(Type::F32, Scalar::Float(constant)) => format!("{:?}", *constant as f32),
            Op::Constant(_, Scalar::Float(constant)) => format!("{constant:?}"),
            Op::Load(view) => format!("load {view}"),
            Op::LoadBlock(view, block) => format!("load {view} in blocks {block:?}"),
            Op::Gather { view, reach, .. } => format!("gather {view} within {reach} at"),
            Op::Index(weights) => format!("index {weights:?}"),
            Op::Accumulator(_, number) => format!("a{number} × b{number}"),
            Op::Unary(function, _) => lowercase(function),
            Op::Binary(function, ..) => lowercase(function),
            Op::MulAdd(..) => "mul_add".into(),
            Op::Select(..) => "select".into(),
            Op::Cast(..) => "cast".into(),
            Op::Round(data_type, _) => format!("round to {data_type}"),
            Op::RoundUp(data_type, _) => format!("round up to {data_type}"),
            Op::Wrap(data_type, _) => format!("wrap to {data_type}"),
            Op::Uniform(..) => "uniform".into(),
            Op::Reduce(reduction, _) => format!("reduce by {}", lowercase(reduction)),
        };
        // A program that fails the verifier must print too, and following its operands might never end.
        let is_ordered = body.ops[..=value].iter().enumerate().all(|(at, op)| op.operands().all(|x| x < at));
        let own = if is_ordered { body.type_of(value).to_string() } else { "?".into() };
        let operands = String::from_iter(op.operands().map(|x| format!(" v{x}")));
        writeln!(f, "{indent}v{value}: {own} = {name}{operands}")?;
    }
    body.stores.iter().try_for_each(|Store { view, value, across_rows }| {
        writeln!(f, "{indent}{view} = {}v{value}", if *across_rows { "sum across rows of " } else { "" })
    })
}
