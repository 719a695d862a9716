//! The few kinds of kernel that a device implements.

mod attention;
mod contraction;
mod loops;
mod opaque;
mod quantization;
mod scan;
mod scatter;
mod sort;
mod window;

pub use attention::{Attention, AttentionPass, Band, Dropout, Number, Placement, Sequence, Spans};
pub use contraction::{Contraction, Convolution, Direction, Form, Operand, OperandPair, Routing};
pub use loops::{Loop, Pass};
pub use opaque::{Opaque, OpaqueCall};
pub use quantization::Quantization;
pub use scan::Scan;
pub use scatter::{NegativeIndex, OutOfRange, Scatter};
pub use sort::Sort;
pub use window::{Pooling, Slide, Window};

use crate::{Body, View};

/// What a kernel computes.
#[derive(Clone, Debug, PartialEq)]
pub enum Primitive {
    /// Maps and reductions.
    Loop(Loop),
    /// Maps of one form that need nothing of each other, as in an optimizer's step. Only a pass makes this, so a device
    /// may decline it.
    Maps(Vec<Loop>),
    /// Convolutions and matrix products, with an epilogue.
    Contraction(Contraction),
    /// Pooling.
    Window(Window),
    /// Scaled dot-product attention.
    Attention(Box<Attention>),
    /// Stores at computed places.
    Scatter(Scatter),
    /// Sorting and top-k.
    Sort(Sort),
    /// Prefix sums.
    Scan(Scan),
    /// Someone else's code.
    Opaque(Opaque),
}

impl Primitive {
    /// A few words on what it is.
    pub fn title(&self) -> &'static str {
        match self {
            Self::Loop(kernel) if kernel.reduces() => "reduce",
            Self::Loop(_) => "map",
            Self::Maps(_) => "maps",
            Self::Contraction(contraction) => contraction.form.title(),
            Self::Window(window) if window.backward => "pooling backward",
            Self::Window(_) => "pooling",
            Self::Attention(attention) => match attention.pass {
                AttentionPass::Forward { .. } => "attention",
                AttentionPass::Backward { .. } => "attention backward",
            },
            Self::Scatter(_) => "scatter",
            Self::Sort(_) => "sort",
            Self::Scan(_) => "scan",
            Self::Opaque(_) => "custom op",
        }
    }

    /// The space and the scalar code of a loop or of a contraction's epilogue.
    pub fn body(&self) -> Option<(&[usize], &Body)> {
        match self {
            Self::Loop(kernel) => Some((&kernel.dims, &kernel.body)),
            Self::Contraction(contraction) => Some((&contraction.dims, &contraction.epilogue)),
            _ => None,
        }
    }

    /// The views that it reads.
    pub fn reads(&self) -> Vec<&View> {
        match self {
            Self::Loop(kernel) => kernel.body.loads().collect(),
            Self::Maps(maps) => maps.iter().flat_map(|map| map.body.loads()).collect(),
            Self::Contraction(contraction) => contraction.operand_reads().chain(contraction.epilogue.loads()).collect(),
            Self::Window(window) => {
                [&window.input].into_iter().chain(window.index.iter().filter(|_| window.backward)).collect()
            }
            Self::Attention(attention) => attention.reads(),
            Self::Scatter(Scatter { index, source, target, .. }) => vec![index, source, target],
            Self::Sort(Sort { keys: input, .. }) | Self::Scan(Scan { input, .. }) => vec![input],
            Self::Opaque(opaque) => opaque.inputs.iter().collect(),
        }
    }

    /// The views that it writes.
    pub fn writes(&self) -> Vec<&View> {
        match self {
            Self::Loop(Loop { body, .. }) | Self::Contraction(Contraction { epilogue: body, .. }) => {
                body.stores.iter().map(|store| &store.view).collect()
            }
            Self::Maps(maps) => maps.iter().flat_map(|map| &map.body.stores).map(|store| &store.view).collect(),
            Self::Window(window) => {
                [&window.output].into_iter().chain(window.index.iter().filter(|_| !window.backward)).collect()
            }
            Self::Attention(attention) => attention.writes(),
            Self::Scatter(Scatter { target: output, .. })
            | Self::Sort(Sort { order: output, .. })
            | Self::Scan(Scan { output, .. }) => vec![output],
            Self::Opaque(opaque) => opaque.outputs.iter().collect(),
        }
    }

    /// Every view in it, also those of operands that a prologue computes.
    pub fn views_mut(&mut self) -> Vec<&mut View> {
        match self {
            Self::Loop(kernel) => kernel.body.views_mut().collect(),
            Self::Maps(maps) => maps.iter_mut().flat_map(|map| map.body.views_mut()).collect(),
            Self::Contraction(contraction) => contraction.views_mut(),
            Self::Window(Window { input, output, index, .. }) => [input, output].into_iter().chain(index).collect(),
            Self::Attention(attention) => attention.views_mut(),
            Self::Scatter(Scatter { index, source, target, .. }) => vec![index, source, target],
            Self::Sort(Sort { keys, order, .. }) => vec![keys, order],
            Self::Scan(Scan { input, output }) => vec![input, output],
            Self::Opaque(Opaque { inputs, outputs, .. }) => inputs.iter_mut().chain(outputs).collect(),
        }
    }

    /// The floating-point operations in its products, by the direct algorithm.
    pub fn flops(&self) -> f64 {
        match self {
            Self::Contraction(contraction) => contraction.flops(),
            Self::Attention(attention) => attention.flops(),
            _ => 0.0,
        }
    }
}
