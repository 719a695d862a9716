//! The compiler of scalar code: from a body of the IR to a routine that runs it on every point of a tile.
//!
//! [`lower`] turns the body into a [`Program`] of lanewise instructions, with elementary functions, conversions and random
//! numbers written out. On x86-64, [`x86`] makes that one loop nest of machine code. Elsewhere, and where the host refuses
//! executable memory, the [`interpreter`] runs the same program. Both give the same bits, but for the order of a row's sum.

mod interpreter;
mod lower;
mod program;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod x86;

pub(crate) use lower::{Input, Output, lower};
pub(crate) use program::{Parameter, Program, Shape};

use self::interpreter::Interpreter;
use self::program::Work;
use crate::isa::Isa;

/// The vectors that a routine takes at once, if the registers allow. An elementary function is one long chain of
/// dependent instructions, and a processor does not look far enough ahead to overlap many of them by itself.
const MOST_UNROLLED: usize = 4;
/// The vectors that it takes if so many would spill.
const LESS_UNROLLED: usize = 2;

/// Where a [`Parameter`]'s elements are in one call.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Argument {
    pub start: *mut u8,
    /// The bytes from one row to the next.
    pub pitch: usize,
}

/// A program that is ready to run.
pub(crate) struct Routine {
    parameters: usize,
    backend: Backend,
}

enum Backend {
    #[cfg(target_arch = "x86_64")]
    Native(std::sync::Arc<x86::MachineCode>),
    Interpreted(Interpreter),
}

impl Routine {
    /// The processor must have `isa`. Tiles of any width will do, but those of `usual_cols` are the quickest.
    pub fn new(program: Program, isa: Isa, may_emit: bool, usual_cols: usize) -> Self {
        let parameters = program.parameters.len();
        #[cfg(target_arch = "x86_64")]
        if let Some(code) = (may_emit && Self::can_emit(&program, isa))
            .then(|| x86::MachineCode::of(&program, isa, usual_cols))
            .flatten()
        {
            return Self { parameters, backend: Backend::Native(code) };
        }
        let _ = (may_emit, usual_cols);
        Self { parameters, backend: Backend::Interpreted(Interpreter::new(program, isa)) }
    }

    /// Whether a program would become machine code, on a host that allows it.
    pub fn can_emit(program: &Program, isa: Isa) -> bool {
        cfg!(target_arch = "x86_64") && isa >= Isa::Avx2 && !program.has_calls()
    }

    /// The vectors that a routine is expected to take at once, on a processor with this many registers.
    pub fn unrolled(work: &Work, registers: usize) -> usize {
        if work.is_wide && registers <= 16 { LESS_UNROLLED } else { MOST_UNROLLED }
    }

    pub fn is_native(&self) -> bool {
        !matches!(self.backend, Backend::Interpreted(_))
    }

    /// The bytes that a call works in. They start with its [`Argument`]s.
    pub fn frame_size(&self) -> usize {
        arguments_size(self.parameters)
            + match &self.backend {
                #[cfg(target_arch = "x86_64")]
                Backend::Native(code) => code.locals_size(),
                Backend::Interpreted(interpreter) => interpreter.locals_size(),
            }
    }

    /// Runs the program on a tile of at least one point, and fewer than 2³¹ columns.
    ///
    /// # Safety
    /// `frame` must be [`frame_size`](Self::frame_size) bytes of this thread's, aligned to 64, and start with an argument for
    /// each parameter. Those must cover the tile as their shapes say, and what is written must be this thread's alone.
    /// After a streamed store, [`fence`](crate::simd::fence) must come before another thread reads it.
    #[inline]
    pub unsafe fn run(&self, frame: *mut Argument, rows: usize, cols: usize) {
        // SAFETY: the caller's promise is passed on.
        unsafe {
            match &self.backend {
                #[cfg(target_arch = "x86_64")]
                Backend::Native(code) => code.run(frame, rows, cols),
                Backend::Interpreted(interpreter) => interpreter.run(frame, rows, cols),
            }
        }
    }
}

/// Where a frame's locals begin.
fn arguments_size(parameters: usize) -> usize {
    (parameters * size_of::<Argument>()).next_multiple_of(64)
}
