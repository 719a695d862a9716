//! Runs a case on a GPU and on the interpreter, and compares every byte that either may write.

use std::sync::Mutex;

use ferrodnn_gpu::Gpu;
use ferrodnn_graph::Domain;
use ferrodnn_ir::{Buffer, CompileOptions, Control, DataType, Device, Executable, Interpreter, Role, Scalar};

use crate::cases::Case;

/// Runs `test` on every item, on all cores, and reports all the failures together.
pub fn in_parallel<T>(items: impl Iterator<Item = T> + Send, test: impl Fn(T) -> Result<(), String> + Sync) {
    let (items, failures) = (Mutex::new(items), Mutex::new(Vec::new()));
    let next = || items.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                for failure in std::iter::from_fn(next).filter_map(|item| test(item).err()) {
                    failures.lock().unwrap().push(failure);
                }
            });
        }
    });
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "{} failed:\n{}", failures.len(), failures.join("\n"));
}

pub fn against_interpreter(gpu: &Gpu, case: &Case, options: &CompileOptions) -> Result<(), String> {
    let executable = gpu.compile(&case.program, options).map_err(|declined| format!("{}: {declined}", case.name))?;
    let methods: Vec<_> = (0..executable.program().kernels().len()).map(|at| executable.report(at).method).collect();
    let context = |fault: String| format!("{} by {methods:?}: {fault}", case.name);
    println!("running {} by {methods:?}", case.name);

    let initial = initial_bytes(case);
    let got = run_on_gpu(gpu, &*executable, &initial).map_err(context)?;
    if !options.allow_unordered_sums && run_on_gpu(gpu, &*executable, &initial).map_err(context)? != got {
        return Err(context("two runs differ".into()));
    }
    let wanted = interpret(case, initial);
    for ((buffer, got), wanted) in
        case.program.buffers().iter().zip(got).zip(wanted).filter(|((_, got), wanted)| got != wanted)
    {
        let error = if buffer.role == Role::Output { error(buffer, &got, &wanted) } else { f64::INFINITY };
        if error > case.tolerance {
            return Err(context(format!("{} is off by {error:.1e}, above {:.1e}", buffer.name, case.tolerance)));
        }
    }
    Ok(())
}

/// Outputs start as ones, which must survive in their gaps.
pub fn initial_bytes(case: &Case) -> Vec<Vec<u8>> {
    let fill = |(number, buffer): (usize, &Buffer)| {
        let len = if buffer.role.is_external() { buffer.len } else { 0 };
        let mut bytes = vec![0; buffer.data_type.bytes(len)];
        let ones = Domain::Exactly(vec![1]);
        let values = case.domains.get(&number).unwrap_or(&ones).values(number as u64);
        values.take(len).enumerate().for_each(|(at, value)| value.write(buffer.data_type, &mut bytes, at));
        bytes
    };
    case.program.buffers().iter().enumerate().map(fill).collect()
}

pub fn run_on_gpu(gpu: &Gpu, executable: &dyn Executable, initial: &[Vec<u8>]) -> Result<Vec<Vec<u8>>, String> {
    let text = |error: ferrodnn_gpu::Error| error.to_string();
    let upload = |bytes: &[u8]| gpu.zeros(bytes.len()).and_then(|mut buffer| buffer.write(bytes).map(|()| buffer));
    let buffers = initial.iter().map(|bytes| upload(bytes)).collect::<Result<Vec<_>, _>>().map_err(text)?;
    let workspace = upload(&vec![0xff; executable.workspace_size()]).map_err(text)?;
    let mut results = initial.to_vec();
    let roles = executable.program().buffers().iter().map(|buffer| buffer.role);
    let addresses: Vec<_> = (roles.zip(&buffers).zip(&mut results))
        .map(|((role, device), host)| if role == Role::HostScalar { host.as_mut_ptr() } else { device.as_ptr() })
        .collect();
    // SAFETY: every buffer has its own allocation of the full size, where its role says.
    unsafe { executable.run(&addresses, workspace.as_ptr(), Control::default()) }.map_err(|why| why.to_string())?;
    buffers.iter().zip(&mut results).try_for_each(|(buffer, bytes)| buffer.read(bytes)).map_err(text)?;
    Ok(results)
}

fn interpret(case: &Case, mut bytes: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    let executable = Interpreter.compile(&case.program, &CompileOptions::default()).unwrap();
    let addresses: Vec<_> = bytes.iter_mut().map(|bytes| bytes.as_mut_ptr()).collect();
    let mut workspace = vec![0; executable.workspace_size()];
    // SAFETY: every buffer has its own vector of the full size.
    unsafe { executable.run(&addresses, workspace.as_mut_ptr(), Control::default()) }.unwrap();
    bytes
}

/// The relative L2 error, or a twentieth of the worst element's if that is more.
fn error(buffer: &Buffer, got: &[u8], wanted: &[u8]) -> f64 {
    let values =
        |bytes| (0..buffer.len).map(|at| Scalar::read(buffer.data_type, bytes, at).as_f64()).collect::<Vec<_>>();
    let (got, wanted) = (values(got), values(wanted));
    let size = |value: &f64| if value.is_finite() { value.abs() } else { 0.0 };
    let norm = |values: &mut dyn Iterator<Item = f64>| {
        (values.map(|value| value * value).sum::<f64>() / buffer.len as f64).sqrt()
    };
    let typical = norm(&mut wanted.iter().map(size)).max(1e-3);
    let distance = |(got, wanted): (&f64, &f64)| match (got - wanted).abs() {
        _ if got == wanted || (got.is_nan() && wanted.is_nan()) => 0.0,
        distance if distance.is_nan() => f64::INFINITY,
        distance => distance,
    };
    let distances: Vec<_> = got.iter().zip(&wanted).map(distance).collect();
    let worst =
        distances.iter().zip(&wanted).map(|(distance, value)| distance / (size(value) + typical)).fold(0.0, f64::max);
    (norm(&mut distances.into_iter()) / typical).max(worst / 20.0)
}

/// A few roundings of the narrowest of these types.
pub fn tolerance(types: impl IntoIterator<Item = DataType>) -> f64 {
    let limit = |data_type: DataType| match data_type {
        DataType::Double => 1e-12,
        DataType::Float => 5e-5,
        DataType::Half => 3e-3,
        _ if data_type.is_float() => 1.5e-2,
        _ => 0.0,
    };
    types.into_iter().map(limit).fold(0.0, f64::max)
}
