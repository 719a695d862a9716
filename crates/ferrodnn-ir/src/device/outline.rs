//! A program as calls of procedures, so that the layers of a model are planned once.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::{Buffer, BufferId, CompileOptions, Declined, Kernel, Primitive, Program, Role, Workspace, sizes};

/// A program whose kernels are grouped by all but their buffers.
#[derive(Clone, Debug)]
pub struct Outline {
    /// The program, at the sizes at which it was outlined.
    pub program: Arc<Program>,
    /// By kernel.
    pub calls: Arc<[Call]>,
    /// The distinct kernels.
    pub procedures: Vec<Arc<Procedure>>,
    /// By buffer, its elements.
    pub(crate) lens: Vec<usize>,
}

/// One kernel of a program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// Its place in [`Outline::procedures`].
    pub procedure: usize,
    /// For each of the procedure's buffers, the program's.
    pub arguments: Vec<BufferId>,
}

/// A kernel on buffers of its own, which are numbered by their first use.
#[derive(Clone, Debug)]
pub struct Procedure {
    /// The kernel alone, under the names of its first call. Every buffer is external.
    pub program: Program,
    /// By buffer, whether it is one of the [constants](CompileOptions::constants).
    pub constants: Vec<bool>,
    /// Whether an output is [promised](Program::run_in_place) the memory of one of its inputs.
    pub runs_in_place: bool,
    /// Which of its algorithms and tiles it takes.
    pub variant: usize,
}

impl Procedure {
    fn of(
        kernel: &Kernel,
        program: &Program,
        overwritten: &HashMap<BufferId, BufferId>,
        variant: usize,
        options: &CompileOptions,
    ) -> (Self, Vec<BufferId>) {
        let (mut kernel, mut arguments) = (kernel.clone(), Vec::new());
        let mut parameters = BTreeMap::new();
        let written = BTreeSet::from_iter(kernel.primitive.writes().iter().map(|view| view.buffer));
        for view in kernel.primitive.views_mut() {
            view.buffer = *parameters.entry(view.buffer).or_insert_with(|| {
                arguments.push(view.buffer);
                BufferId(arguments.len() - 1)
            });
        }
        let parameter = |&id: &BufferId| {
            let buffer = program.buffer(id);
            let role = match buffer.role {
                Role::HostScalar => Role::HostScalar,
                _ if written.contains(&id) => Role::Output,
                _ => Role::Input,
            };
            let alignment = if buffer.role.is_external() { buffer.alignment } else { Workspace::ALIGNMENT };
            Buffer { name: String::new(), role, alignment, ..*buffer }
        };
        let mut own = Program::default();
        (own.buffers, own.kernels) = (arguments.iter().map(parameter).collect(), vec![kernel]);
        let constants = arguments.iter().map(|id| options.constants.contains_key(id)).collect();
        let runs_in_place = written.iter().filter_map(|id| overwritten.get(id)).any(|id| parameters.contains_key(id));
        (Self { program: own, constants, runs_in_place, variant }, arguments)
    }

    /// What it computes.
    pub fn primitive(&self) -> &Primitive {
        &self.program.kernels[0].primitive
    }
}

impl PartialEq for Procedure {
    fn eq(&self, other: &Self) -> bool {
        let facts = |buffer: &Buffer| (buffer.role, buffer.alignment, buffer.len);
        (self.primitive(), &self.constants) == (other.primitive(), &other.constants)
            && (self.runs_in_place, self.variant) == (other.runs_in_place, other.variant)
            && self.program.buffers.iter().map(facts).eq(other.program.buffers.iter().map(facts))
    }
}

impl Outline {
    /// Groups the kernels of a program.
    pub fn new(program: Program, options: &CompileOptions) -> Self {
        let mut procedures: Vec<Arc<Procedure>> = Vec::new();
        let mut by_numbers: HashMap<_, Vec<usize>> = HashMap::new();
        let overwritten = program.overwritten();
        let call = |(at, kernel): (usize, &Kernel)| {
            let (mut own, arguments) = Procedure::of(kernel, &program, &overwritten, options.variants.of(at), options);
            let alike = by_numbers.entry(sizes::numbers_of(&mut own)).or_default();
            let procedure = alike.iter().copied().find(|&known| *procedures[known] == own).unwrap_or_else(|| {
                alike.push(procedures.len());
                procedures.push(Arc::new(own));
                procedures.len() - 1
            });
            Call { procedure, arguments }
        };
        let calls = program.kernels().iter().enumerate().map(call).collect();
        let lens = program.buffers().iter().map(|buffer| buffer.len).collect();
        Self { program: Arc::new(program), calls, procedures, lens }
    }

    /// What the kernel with this number computes.
    pub fn primitive(&self, kernel: usize) -> &Primitive {
        self.procedures[self.calls[kernel].procedure].primitive()
    }

    /// Places the temporaries, and `scratch_size(procedure)` bytes for each call.
    pub fn workspace(&self, scratch_size: impl Fn(usize) -> usize) -> Result<Workspace, Declined> {
        Workspace::with_lens(&self.program, &self.lens, |at| scratch_size(self.calls[at].procedure))
    }
}
