//! The plainest way to run a program: one element at a time, with floats in `f64`.

mod attention;
mod contraction;
mod loops;
mod ordered;
mod window;

use std::cell::Cell;

use crate::view::for_each_index_while;
use crate::{
    CompileOptions, Control, Declined, Device, Executable, Failure, Interrupt, KernelReport, Memory, Primitive,
    Program, Scalar, View, Workspace, for_each_index,
};

/// The device that runs a program as it is given, without fusing it. It is the measure of the others.
#[derive(Clone, Copy, Debug, Default)]
pub struct Interpreter;

impl Device for Interpreter {
    fn compile(&self, program: &Program, _: &CompileOptions) -> Result<Box<dyn Executable>, Declined> {
        debug_assert_eq!(program.verify(), Ok(()), "in\n{program}");
        let program = &mut program.clone();
        crate::passes::in_place::protect(program);
        let workspace = Workspace::new(program, |at| match &program.kernels()[at].primitive {
            Primitive::Opaque(opaque) => opaque.scratch_size,
            _ => 0,
        })?;
        Ok(Box::new(Interpreted { program: program.clone(), workspace }))
    }
}

struct Interpreted {
    program: Program,
    workspace: Workspace,
}

impl Executable for Interpreted {
    fn program(&self) -> &Program {
        &self.program
    }

    fn report(&self, _: usize) -> KernelReport {
        KernelReport { method: "interpreted in f64".into(), ..KernelReport::default() }
    }

    fn workspace_size(&self) -> usize {
        self.workspace.size()
    }

    unsafe fn run(&self, addresses: &[*mut u8], workspace: *mut u8, control: Control) -> Result<(), Failure> {
        let bytes = self.program.kernels().iter().map(|kernel| working_bytes(&kernel.primitive)).max().unwrap_or(0);
        if Vec::<u8>::new().try_reserve_exact(bytes).is_err() {
            return Err(Failure::Other(format!("there is no memory for the {bytes} bytes that interpreting takes")));
        }
        let memory = self.workspace.memory(addresses, workspace);
        let cells =
            Cells { program: &self.program, memory, interrupt: control.interrupt, met_bad_index: Cell::new(false) };
        for (at, kernel) in self.program.kernels().iter().enumerate().filter(|&(at, _)| control.includes(at)) {
            match &kernel.primitive {
                Primitive::Loop(kernel) => loops::run(kernel, &[], &cells),
                Primitive::Maps(maps) => maps.iter().for_each(|map| loops::run(map, &[], &cells)),
                Primitive::Contraction(contraction) => contraction::run(contraction, &cells),
                Primitive::Window(window) => window::run(window, &cells),
                Primitive::Attention(attention) => attention::run(attention, &cells),
                Primitive::Scatter(scatter) => ordered::scatter(scatter, &cells),
                Primitive::Sort(sort) => ordered::sort(sort, &cells),
                Primitive::Scan(scan) => ordered::scan(scan, &cells),
                // SAFETY: the caller vouches for the memory, and the workspace has room for the kernel's scratch.
                Primitive::Opaque(opaque) => unsafe {
                    opaque.call.run(opaque, &memory, memory.scratch(at), control.stream)?
                },
            }
            control.interrupt.check()?;
            if cells.met_bad_index.get() {
                return Err(Failure::bad_index(kernel));
            }
        }
        Ok(())
    }
}

/// About what interpreting a primitive allocates, so that a want of memory is an error and not an abort.
fn working_bytes(primitive: &Primitive) -> usize {
    let elements = |views: Vec<&View>| views.iter().fold(0, |sum: usize, view| sum.saturating_add(view.volume()));
    let values = match primitive {
        Primitive::Loop(kernel) => {
            let reductions = kernel.passes().iter().map(|pass| pass.reductions.len()).max().unwrap_or(0);
            return kernel.row_len().saturating_mul(reductions * size_of::<Scalar>());
        }
        Primitive::Contraction(_) => elements(primitive.reads()).saturating_add(elements(primitive.writes())),
        Primitive::Window(_) | Primitive::Attention(_) => elements(primitive.writes()),
        Primitive::Sort(sort) => sort.keys.dims[sort.keys.dims.len() - 1].saturating_mul(6),
        Primitive::Maps(_) | Primitive::Scatter(_) | Primitive::Scan(_) | Primitive::Opaque(_) => 0,
    };
    values.saturating_mul(size_of::<f64>())
}

/// Checked access to the buffers of a run. Only [`Interpreted::run`] makes one, from memory that its caller vouches for.
struct Cells<'a> {
    program: &'a Program,
    memory: Memory<'a>,
    interrupt: Interrupt<'a>,
    met_bad_index: Cell<bool>,
}

impl Cells<'_> {
    /// [`for_each_index`], until the run is interrupted.
    fn for_each_index(&self, dims: &[usize], mut visit: impl FnMut(&[usize])) {
        for_each_index_while(dims, |index| {
            visit(index);
            !self.interrupt.is_raised()
        });
    }

    fn read(&self, view: &View, position: usize) -> Scalar {
        assert!(position < self.program.buffer(view.buffer).len);
        // SAFETY: the element is in its buffer, which this thread has to itself or shares with readers.
        unsafe { self.memory.read(view, position) }
    }

    fn write(&self, view: &View, position: usize, value: Scalar) {
        assert!(position < self.program.buffer(view.buffer).len);
        // SAFETY: the element is in its buffer, which this thread has to itself.
        unsafe { self.memory.write(view, position, value) }
    }

    fn float(&self, view: &View, index: &[usize]) -> f64 {
        self.read(view, view.position(index)).as_f64()
    }

    /// The reader that routings and sequences take.
    fn integers(&self) -> impl Fn(&View, usize) -> i64 + Copy {
        |view, position| self.read(view, position).as_i64()
    }

    /// Writes a view from values in row-major order.
    fn write_all(&self, view: &View, values: impl IntoIterator<Item = f64>) {
        let mut values = values.into_iter();
        for_each_index(&view.dims, |index| {
            self.write(view, view.position(index), Scalar::Float(values.next().expect("a value per element")));
        });
    }
}

/// The place of an index in row-major order.
fn flatten(index: impl IntoIterator<Item = usize>, dims: &[usize]) -> usize {
    index.into_iter().zip(dims).fold(0, |flat, (i, size)| flat * size + i)
}
