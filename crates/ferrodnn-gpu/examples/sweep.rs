//! Times the tilings of graphs in the order in which the cost model ranks them, to check and calibrate it.
//!
//!     cargo run --release -p ferrodnn-gpu --example sweep -- RANKS GRAPH...
//!
//! With `RANKS` of 0 it needs no GPU, and prints the kernels that an H100 would get.

use std::collections::HashMap;
use std::error::Error;
use std::time::{Duration, Instant};

use ferrodnn_gpu::{DeviceBuffer, Gpu, Plan, Preferences, Target, Vendor};
use ferrodnn_graph::{Domain, Graph, Lowered, NoCustomOps};
use ferrodnn_ir::{Buffer, CompileOptions, Control, Device, Executable, Program, Role};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let ranks: usize = arguments.next().ok_or("usage: sweep RANKS GRAPH...")?.parse()?;
    let gpu = (ranks > 0).then(|| Gpu::open(Vendor::Nvidia, 0)).transpose()?;
    for path in arguments {
        println!("{path}");
        let graph = Graph::from_bytes(&std::fs::read(&path)?)?.validate()?;
        let Lowered { program, buffers } = graph.lower(&NoCustomOps)?;
        let mut domains = graph.domains();
        let domains =
            graph.operands().zip(buffers).filter_map(|(id, buffer)| Some((buffer.index(), domains.remove(&id)?)));
        match &gpu {
            Some(gpu) => sweep(gpu, &program, &domains.collect(), ranks)?,
            None => {
                let plan = Plan::new(&program, Target::H100, Preferences::default())?;
                println!("{}", plan.methods().join("; "));
                plan.sources().for_each(|source| println!("// {}\n{}", source.name, source.text));
            }
        }
    }
    Ok(())
}

fn sweep(gpu: &Gpu, program: &Program, domains: &HashMap<usize, Domain>, ranks: usize) -> Result<()> {
    let compile = |variant| {
        gpu.compile(
            program,
            &CompileOptions { variants: ferrodnn_ir::Variants::All(variant), ..CompileOptions::default() },
        )
    };
    let executables: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..ranks).map(|rank| scope.spawn(move || compile(rank))).collect();
        threads.into_iter().map(|thread| thread.join().expect("planning does not panic")).collect()
    });
    let buffers = program
        .buffers()
        .iter()
        .enumerate()
        .map(|(at, buffer)| filled(gpu, buffer, domains.get(&at)))
        .collect::<Result<Vec<_>>>()?;
    let mut seen = Vec::new();
    for (rank, executable) in executables.into_iter().enumerate() {
        let executable = executable?;
        let methods: Vec<_> =
            (0..executable.program().kernels().len()).map(|at| executable.report(at).method).collect();
        if !seen.contains(&methods) {
            let (time, host) = time(gpu, &*executable, &buffers)?;
            println!(
                "{rank:3} {:7.1} us, host {:4.1} us: {}",
                time.as_secs_f64() * 1e6,
                host.as_secs_f64() * 1e6,
                methods.join("; ")
            );
            seen.push(methods);
        }
    }
    Ok(())
}

/// Zeros would draw less power, and so run faster, than real data.
fn filled(gpu: &Gpu, buffer: &Buffer, domain: Option<&Domain>) -> Result<DeviceBuffer> {
    let mut memory = gpu.zeros(if buffer.role.is_external() { buffer.data_type.bytes(buffer.len) } else { 0 })?;
    if let Some(domain) = domain {
        const PERIOD: usize = 8 * 4099;
        let mut period = vec![0; buffer.data_type.bytes(PERIOD)];
        let values = domain.values(1).take(PERIOD).collect::<Vec<_>>();
        values.into_iter().enumerate().for_each(|(at, value)| value.write(buffer.data_type, &mut period, at));
        memory.write(&period.repeat(memory.len().div_ceil(period.len()))[..memory.len()])?;
    }
    Ok(memory)
}

/// The least time of one run on the GPU, and on the host.
fn time(gpu: &Gpu, executable: &dyn Executable, buffers: &[DeviceBuffer]) -> Result<(Duration, Duration)> {
    const RUNS: u32 = 20;
    let (workspace, mut scalar) = (gpu.zeros(executable.workspace_size())?, 0_u64);
    let roles = executable.program().buffers().iter().map(|buffer| buffer.role);
    let scalar = (&raw mut scalar).cast();
    let addresses: Vec<_> = roles
        .zip(buffers)
        .map(|(role, buffer)| if role == Role::HostScalar { scalar } else { buffer.as_ptr() })
        .collect();
    let mut least = (Duration::MAX, Duration::MAX);
    for _ in 0..3 {
        let started = Instant::now();
        for _ in 0..RUNS {
            // SAFETY: every buffer has its own allocation of the full size, where its role says.
            unsafe { executable.run(&addresses, workspace.as_ptr(), Control::default()) }?;
        }
        let host = started.elapsed();
        gpu.synchronize()?;
        least = (least.0.min(started.elapsed() / RUNS), least.1.min(host / RUNS));
    }
    Ok(least)
}
