//! What a plan does around its kernels, and the extremes of sizes and values.

use std::ffi::c_void;
use std::sync::{Arc, Mutex};

use ferrodnn_graph::Domain;
use ferrodnn_ir::DataType::{self, BFloat16, Double, Float, Int8};
use ferrodnn_ir::{
    CompileOptions, Control, Device, Failure, Memory, Opaque, OpaqueCall, Primitive, Program, Scalar, Space, Stream,
};

use crate::cases::{Case, Draw};
use crate::check::{against_interpreter, in_parallel, run_on_gpu};
use crate::{gpu, skip};

fn bytes_of(data_type: DataType, values: impl ExactSizeIterator<Item = f64>) -> Vec<u8> {
    let mut bytes = vec![0; data_type.bytes(values.len())];
    values.enumerate().for_each(|(at, value)| Scalar::Float(value).write(data_type, &mut bytes, at));
    bytes
}

#[test]
fn every_type_rounds_as_on_the_host() {
    let Some(gpu) = gpu() else { return };
    // Each sixty-fourth of each binade takes in every tie of the narrow types.
    let magnitudes =
        (-140..128).flat_map(|exponent| (64..128).map(move |steps| f64::from(steps) * 2_f64.powi(exponent - 6)));
    let values: Vec<_> =
        magnitudes.chain([0.0, f64::INFINITY, f64::NAN, 1e30]).flat_map(|value| [value, -value]).collect();
    in_parallel(DataType::ALL.iter().flat_map(|&narrow| [(Float, narrow), (Double, narrow)]), |(wide, narrow)| {
        let (mut program, dims) = (Program::default(), [values.len()]);
        let (x, y) = (program.input("x", wide, &dims, &[1]), program.output("y", narrow, &dims, &[1]));
        let z = program.output("z", Double, &dims, &[1]);
        program.push_copy(&x, &y);
        // Leaving an element out keeps the two copies from fusing.
        program.push_copy(&y.sliced(0, 0, values.len() - 1, 1), &z.sliced(0, 0, values.len() - 1, 1));
        let given = bytes_of(wide, values.iter().copied());
        let initial = [given.clone(), vec![0; narrow.bytes(values.len())], vec![0; Double.bytes(values.len())]];
        let got = run_on_gpu(&gpu, &*gpu.compile(&program, &CompileOptions::default()).unwrap(), &initial)?;
        (0..values.len() - 1).try_for_each(|at| {
            let wanted = Scalar::read(wide, &given, at).rounded(narrow).as_f64();
            let got = [(narrow, 1), (Double, 2)]
                .map(|(data_type, buffer)| Scalar::read(data_type, &got[buffer], at).as_f64());
            let is_right = got.iter().all(|got| *got == wanted || (got.is_nan() && wanted.is_nan()));
            is_right
                .then_some(())
                .ok_or_else(|| format!("{wide} {:e} as {narrow} is {got:?}, not {wanted}", values[at]))
        })
    });
}

#[test]
fn tensors_of_more_than_two_to_the_31_elements_are_right() {
    let Some(gpu) = gpu() else { return };
    if std::env::var_os("FERRODNN_TEST_EMULATED").is_some() {
        return skip(&"the emulator is too slow");
    }
    let (rows, columns) = (65_544, 32_776);
    let (of_row, of_column) = (|row: usize| (row % 5) as f64, |column: usize| (column % 7) as f64 - 2.0);
    for gpu in [gpu.limited_to(80), gpu] {
        // An outer product, a map of it, and that map's sums along its rows.
        let mut program = Program::default();
        let (a, b) =
            (program.input("a", BFloat16, &[rows, 1], &[1, 1]), program.input("b", BFloat16, &[1, columns], &[1, 1]));
        let product = program.temporary("product", BFloat16, &[rows, columns], &[columns, 1]);
        let (y, sums) = (
            program.output("y", Int8, &[rows, columns], &[columns, 1]),
            program.output("sums", Float, &[rows, 1], &[1, 1]),
        );
        program.push_matmul(&a, &b, &product);
        let space = Space::reducing(&[rows, columns], [1]);
        space.store(&y, space.load(&product) + 1.0);
        space.store(&sums, space.load(&product).sum());
        program.push_loop(space);

        let (a, b) = (bytes_of(BFloat16, (0..rows).map(of_row)), bytes_of(BFloat16, (0..columns).map(of_column)));
        let executable = gpu.compile(&program, &CompileOptions::default()).unwrap();
        let mut buffers = [a.len(), b.len(), 0, rows * columns, 4 * rows, executable.workspace_size()]
            .map(|len| gpu.zeros(len).unwrap());
        buffers[0].write(&a).and_then(|()| buffers[1].write(&b)).unwrap();
        let addresses = buffers.each_ref().map(|buffer| buffer.as_ptr());
        // SAFETY: every buffer has its own allocation of the full size.
        unsafe { executable.run(&addresses[..5], addresses[5], Control::default()) }.unwrap();

        let (mut y, mut sums) = (vec![0; rows * columns], vec![0; 4 * rows]);
        buffers[3].read(&mut y).and_then(|()| buffers[4].read(&mut sums)).unwrap();
        let total: f64 = (0..columns).map(of_column).sum();
        assert!(sums == bytes_of(Float, (0..rows).map(|row| of_row(row) * total)));
        let wanted =
            [0, 1, 2, 3, 4].map(|row| bytes_of(Int8, (0..columns).map(|column| of_row(row) * of_column(column) + 1.0)));
        assert!(y.chunks(columns).enumerate().all(|(row, got)| got == wanted[row % 5]));
    }
}

/// A custom op that notes the address of its input, its scratch and its stream.
#[derive(Debug, Default)]
struct Spy(Mutex<[usize; 3]>);

impl OpaqueCall for Spy {
    unsafe fn run(&self, kernel: &Opaque, memory: &Memory, scratch: *mut u8, stream: Stream) -> Result<(), Failure> {
        *self.0.lock().unwrap() = [memory.view(&kernel.inputs[0]).addr(), scratch.addr(), stream.addr()];
        Ok(())
    }
}

#[test]
fn a_custom_op_gets_device_pointers_and_the_stream() {
    let Some(gpu) = gpu() else { return };
    let (mut program, spy) = (Program::default(), Arc::new(Spy::default()));
    let inputs = vec![program.input("x", Float, &[4], &[1])];
    program.push(Primitive::Opaque(Opaque { inputs, outputs: vec![], scratch_size: 64, call: spy.clone() }));
    let executable = gpu.compile(&program, &CompileOptions::default()).unwrap();
    let (x, workspace) = (gpu.zeros(16).unwrap(), gpu.zeros(executable.workspace_size()).unwrap());
    let per_thread_stream = 2 as *mut c_void;
    // SAFETY: the buffers have their full sizes, and the driver knows that stream.
    unsafe {
        executable.run(&[x.as_ptr()], workspace.as_ptr(), Control { stream: per_thread_stream, ..Control::default() })
    }
    .unwrap();
    assert_eq!(*spy.0.lock().unwrap(), [x.as_ptr().addr(), workspace.as_ptr().addr().next_multiple_of(256), 2]);
}

#[test]
fn one_kernel_can_run_alone() {
    let Some(gpu) = gpu() else { return };
    let (mut program, lengths) = (Program::default(), [64, 40, 7]);
    for len in lengths {
        let (x, y) = (program.input("x", Int8, &[len], &[1]), program.output("y", Int8, &[len], &[1]));
        program.push_copy(&x, &y);
    }
    let executable = gpu.compile(&program, &CompileOptions::default()).unwrap();
    for only in 0..lengths.len() {
        let mut buffers: Vec<_> = lengths.iter().flat_map(|&len| [len; 2]).map(|len| gpu.zeros(len).unwrap()).collect();
        buffers.iter_mut().step_by(2).for_each(|x| x.write(&vec![1; x.len()]).unwrap());
        let addresses: Vec<_> = buffers.iter().map(|buffer| buffer.as_ptr()).collect();
        let control = Control { only: Some(only), ..Control::default() };
        // SAFETY: every buffer has its own allocation of the full size, and copies need no workspace.
        unsafe { executable.run(&addresses, std::ptr::null_mut(), control) }.unwrap();
        for (kernel, y) in buffers.iter().skip(1).step_by(2).enumerate() {
            let mut got = vec![0; y.len()];
            y.read(&mut got).unwrap();
            assert_eq!(got, vec![u8::from(kernel == only); y.len()], "kernel {kernel} when only {only} runs");
        }
    }
}

fn copy_with_alignment(alignment: usize) -> Case {
    let mut draw = Draw::new(0);
    let (x, y) = (draw.filled(Float, &[64], &[1], Domain::Between(0.0, 1.0)), draw.output("y", &[64], 0));
    draw.program.set_alignment(x.buffer, alignment);
    draw.program.push_copy(&x, &y);
    draw.finish("a copy".into())
}

#[test]
fn an_address_is_held_to_its_declared_alignment() {
    let Some(gpu) = gpu() else { return };
    let (x, y) = (gpu.zeros(512).unwrap(), gpu.zeros(512).unwrap());
    let run = |alignment| {
        let executable = gpu.compile(&copy_with_alignment(alignment).program, &CompileOptions::default()).unwrap();
        // SAFETY: both tensors lie inside their buffers.
        let result = unsafe {
            executable.run(&[x.as_ptr().wrapping_add(4), y.as_ptr()], std::ptr::null_mut(), Control::default())
        };
        gpu.synchronize().unwrap();
        result
    };
    assert!(run(16).unwrap_err().to_string().contains("not a multiple of 16"));
    assert_eq!(run(4), Ok(()));
}

#[test]
fn a_plan_is_right_whether_its_saved_kernels_are_whole_or_damaged() {
    let Some(first) = gpu() else { return };
    let case = copy_with_alignment(16);
    let saved = first.compile(&case.program, &CompileOptions::default()).unwrap().save();
    for saved in [&saved[..], &saved[..saved.len() - 1], b"not kernels"] {
        against_interpreter(&gpu().unwrap(), &case, &CompileOptions { saved, ..CompileOptions::default() }).unwrap();
    }
}
