//! What a device is asked to do, and the parts of that which all devices share.

mod digest;
mod in_place;
mod memory;
mod outline;
mod workspace;

use std::collections::HashMap;
use std::ffi::c_void;

pub use digest::Digest;
pub use in_place::in_place_pairs;
pub use memory::Memory;
pub use outline::{Call, Outline, Procedure};
pub use workspace::Workspace;

use crate::{BufferId, CostModel, Kernel, Passes, Primitive, Program};

/// A device's queue of work; null is the default one. The CPU ignores it.
pub type Stream = *mut c_void;

/// How the caller steers one run.
#[derive(Clone, Copy, Default)]
pub struct Control<'a> {
    /// Where a GPU queues the work.
    pub stream: Stream,
    /// What the host's threads ask between jobs.
    pub interrupt: Interrupt<'a>,
    /// The one kernel to run, for timing it after a whole run. Its results may be anything.
    pub only: Option<usize>,
}

impl Control<'_> {
    /// Whether the kernel with this number is to run.
    pub fn includes(self, kernel: usize) -> bool {
        self.only.is_none_or(|only| only == kernel)
    }
}

/// Whether the caller wants a run to stop. Any thread may ask, and once the answer is yes it must stay so.
#[derive(Clone, Copy, Default)]
pub struct Interrupt<'a>(pub Option<&'a (dyn Fn() -> bool + Sync)>);

impl Interrupt<'_> {
    /// Asks the caller.
    #[inline]
    pub fn is_raised(self) -> bool {
        self.0.is_some_and(|is_raised| is_raised())
    }

    /// The failure of a run that was cut short, if it was.
    pub fn check(self) -> Result<(), Failure> {
        if self.is_raised() { Err(Failure::Other("the execution was interrupted".into())) } else { Ok(()) }
    }
}

impl std::fmt::Debug for Interrupt<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Interrupt").finish_non_exhaustive()
    }
}

/// Something that runs programs.
pub trait Device: Send + Sync {
    /// Fuses and compiles a program as it was lowered.
    fn compile(&self, program: &Program, options: &CompileOptions) -> Result<Box<dyn Executable>, Declined>;

    /// The parts of [`compile`](Self::compile), if it can plan one fused program for many sizes.
    fn backend(&self) -> Option<&dyn Backend> {
        None
    }
}

/// A device's two tasks, for a caller who runs the passes between them.
pub trait Backend {
    /// What the passes over this program are told.
    fn costs<'a>(&'a self, program: &Program, options: &'a CompileOptions) -> Box<dyn CostModel + 'a>;

    /// Gets ready for one fused program at any sizes. The examples span those that are likely.
    fn family(&self, examples: &[Outline], options: &CompileOptions) -> Result<Box<dyn Family>, Declined>;
}

/// Plans one fused program for new sizes, and keeps what its members can share.
pub trait Family: Send {
    /// It may decline a kernel that fusion made for other sizes.
    fn member(&mut self, outline: Outline, options: &CompileOptions) -> Result<Box<dyn Executable>, Declined>;
}

/// What the user has said about a program, beyond its meaning.
#[derive(Clone, Debug, Default)]
pub struct CompileOptions<'a> {
    /// The inputs that will never change, which a device may [pack](Executable::pack) once.
    /// Their addresses are passed at execution all the same.
    pub constants: HashMap<BufferId, Digest>,
    /// The most workspace, in bytes, that a device should spend on going faster.
    pub workspace_limit: Option<usize>,
    /// Whether convolutions must keep to the direct algorithm, and its rounding errors.
    pub forbid_winograd: bool,
    /// Which contractions of `f32` may round their operands to TF32.
    pub tf32: Tf32,
    /// Whether a GPU must launch each kernel by itself.
    pub forbid_replay: bool,
    /// Whether sums may be added up in an order that varies between runs.
    pub allow_unordered_sums: bool,
    /// How the program is rewritten before it is planned.
    pub passes: Passes<'a>,
    /// Which algorithm and tiles each kernel takes.
    pub variants: Variants,
    /// What [`Executable::save`] gave for this program, if anything. A device ignores what does not suit it.
    pub saved: &'a [u8],
}

/// Which contractions of `f32` may round their operands to TF32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub struct Tf32 {
    pub matmuls: bool,
    pub convolutions: bool,
}

impl Tf32 {
    /// Both kinds.
    pub const ALL: Self = Self { matmuls: true, convolutions: true };
}

/// Each kernel's choice among its algorithms and tiles, counted from the one that is expected to be best.
/// A kernel with fewer choices takes its best.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Variants {
    /// The same for every kernel.
    All(usize),
    /// By kernel of the fused program, which is the same for all variants.
    Each(Vec<usize>),
}

impl Variants {
    /// The variant of the kernel with this number.
    pub fn of(&self, kernel: usize) -> usize {
        match self {
            Self::All(variant) => *variant,
            Self::Each(variants) => variants.get(kernel).copied().unwrap_or(0),
        }
    }
}

impl Default for Variants {
    fn default() -> Self {
        Self::All(0)
    }
}

/// A compiled program.
pub trait Executable: Send + Sync {
    /// The program after fusion. In a [`Family`], its sizes are those of another member.
    fn program(&self) -> &Program;

    /// What one of those kernels computes, at its own sizes and perhaps on buffers of its own.
    fn primitive(&self, kernel: usize) -> &Primitive {
        &self.program().kernels()[kernel].primitive
    }

    /// How each of [`program`](Self::program)'s kernels is run.
    fn report(&self, kernel: usize) -> KernelReport;

    /// The bytes of workspace that [`run`](Self::run) needs, at any alignment.
    fn workspace_size(&self) -> usize;

    /// Whatever lets the device compile this program again without a compiler.
    fn save(&self) -> Vec<u8> {
        Vec::new()
    }

    /// Packs the constants now, which the first run would do otherwise.
    ///
    /// # Safety
    /// `addresses` has an entry per buffer, and those of the constants must point to all their elements in host memory.
    unsafe fn pack(&self, _addresses: &[*mut u8]) {}

    /// Runs the program, or on a GPU queues it on the stream.
    ///
    /// # Safety
    /// `addresses` has an entry per buffer. That of an external one must point to all its elements, live where its role
    /// says, and be aligned to an element unless the CPU only reads it; the others are ignored. `workspace` must hold
    /// `workspace_size` bytes.
    /// Nothing else may write any of this memory, or read the outputs or the workspace, until the run ends. The elements
    /// of an output may not overlap those of another buffer, except exactly so for [`in_place_pairs`].
    unsafe fn run(&self, addresses: &[*mut u8], workspace: *mut u8, control: Control) -> Result<(), Failure>;
}

/// How a device runs one kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KernelReport {
    /// The algorithm and its tiles, for people.
    pub method: String,
    /// How many [`Variants`] after the first are worth timing.
    pub alternatives: usize,
    /// Whether it uses Winograd's algorithm.
    pub is_winograd: bool,
}

/// Why a device cannot run a program: the node, the rule and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Declined(pub String);

/// Why a run failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The data holds an index that is out of range.
    #[error("{0}: an index is out of range")]
    BadIndex(String),
    /// Anything else, with its message.
    #[error("{0}")]
    Other(String),
}

impl Failure {
    /// The failure of a kernel that met an index out of range.
    pub fn bad_index(kernel: &Kernel) -> Self {
        Self::BadIndex(kernel.nodes.join(", "))
    }
}
