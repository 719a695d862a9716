//! What lies between a graph and a device.
//!
//! Operations lower to a [`Program`]: buffers, and a list of kernels that each hold one of a few [`Primitive`]s.
//! [`Passes`] rewrite a program into one with fewer kernels of the same few kinds. A [`Device`] compiles that to an
//! [`Executable`]; the [`Interpreter`] is the plainest one.
//!
//! ```
//! use ferrodnn_ir::{DataType, Passes, Primitive, Program, Space};
//!
//! let mut program = Program::default();
//! let (dims, strides) = ([8, 100], [100, 1]);
//! let x = program.input("x", DataType::Float, &dims, &strides);
//! let y = program.output("y", DataType::Float, &dims, &strides);
//! let powers = program.temporary("powers", DataType::Float, &dims, &strides);
//!
//! program.begin_node("exp", DataType::Float);
//! let space = Space::new(&dims);
//! space.store(&powers, space.load(&x).exp());
//! program.push_loop(space);
//!
//! program.begin_node("normalize", DataType::Float);
//! let rows = Space::reducing(&dims, [1]);
//! let power = rows.load(&powers);
//! rows.store(&y, power / power.sum());
//! program.push_loop(rows);
//!
//! let fused = Passes::default().run(&program, &|_: &Primitive| Some(1.0));
//! assert_eq!(fused.kernels()[0].nodes, ["exp", "normalize"]);
//! ```
//!
//! Shapes are checked before lowering, so the builders here panic on ones that do not fit.

mod body;
mod data;
mod device;
mod integer_contraction;
mod interpret;
mod passes;
mod primitive;
mod print;
mod program;
mod random;
mod sizes;
mod verify;
mod view;

pub use body::{Binary, Body, Expr, Kind, Op, Precision, Reduction, Space, Store, Term, Type, Unary, ValueId};
pub use data::{DataType, MiniFloat, Scalar, Specials};
pub use device::{
    Backend, Call, CompileOptions, Control, Declined, Device, Digest, Executable, Failure, Family, Interrupt,
    KernelReport, Memory, Outline, Procedure, Stream, Tf32, Variants, Workspace, in_place_pairs,
};
pub use interpret::Interpreter;
pub use passes::{CostModel, Passes};
pub use primitive::{
    Attention, AttentionPass, Band, Contraction, Convolution, Direction, Dropout, Form, Loop, NegativeIndex, Number,
    Opaque, OpaqueCall, Operand, OperandPair, OutOfRange, Pass, Placement, Pooling, Primitive, Quantization, Routing,
    Scan, Scatter, Sequence, Slide, Sort, Spans, Window,
};
pub use program::{Buffer, BufferId, Kernel, Program, Role};
pub use random::{ScoreDraws, uniform};
pub use sizes::{Grid, Polynomials, Stencil};
pub use view::{View, dense_strides, for_each_index, gcd, packed_strides};
