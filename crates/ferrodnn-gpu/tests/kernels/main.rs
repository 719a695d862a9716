//! The kernels against the interpreter, on a GPU or the emulator, and through the compiler alone where there is
//! neither.
//!
//! `FERRODNN_TEST_SEEDS=first..end` picks the random cases. `scripts/test-gpu` runs everything.

mod amd;
mod cases;
mod check;
mod compile;
mod imports;
mod planning;
mod runtime;
mod spelling;

use cases::Case;
use ferrodnn_gpu::{Gpu, Plan, Preferences, Target, Vendor};
use ferrodnn_ir::{Buffer, CompileOptions, DataType, Role, Tf32, Variants};

/// The first GPU. Without one the test says that it was skipped, or fails if `FERRODNN_DEVICE` asks for one.
fn gpu() -> Option<Gpu> {
    let name = std::env::var("FERRODNN_DEVICE").unwrap_or_default();
    let vendor = if name.starts_with("hip") { Vendor::Amd } else { Vendor::Nvidia };
    let is_required = vendor == Vendor::Amd || name.starts_with("cuda");
    Gpu::open(vendor, 0).inspect_err(|error| if is_required { panic!("{error}") } else { skip(error) }).ok()
}

/// Writes past the test harness, which would hide a passing test's output.
fn skip(reason: &dyn std::fmt::Display) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: {reason}", std::thread::current().name().unwrap_or("a test"));
}

/// Runs each seed's case. Seeds take turns at the tilings, and a third of them get an older card's kernels.
fn check_random(draw: fn(u64) -> Case) {
    let Some(gpu) = gpu() else { return };
    let text = std::env::var("FERRODNN_TEST_SEEDS").unwrap_or("0..60".into());
    let (first, end) = text.split_once("..").expect("FERRODNN_TEST_SEEDS is first..end");
    check::in_parallel(first.parse().unwrap()..end.parse().unwrap(), |seed: u64| {
        let capability = [usize::MAX, usize::MAX, 80, usize::MAX, usize::MAX, 0][seed as usize % 6];
        let frugal = (seed % 11 == 10).then_some(0);
        let options = CompileOptions {
            variants: Variants::All(seed as usize % 5 * 3),
            workspace_limit: frugal,
            ..Default::default()
        };
        check::against_interpreter(&gpu.limited_to(capability), &draw(seed), &options)
            .map_err(|fault| format!("seed {seed}: {fault}"))
    });
}

#[test]
fn tf32_is_as_exact_as_half_whose_mantissa_it_shares() {
    let Some(gpu) = gpu() else { return };
    let contractions =
        (0..60).flat_map(|seed| [cases::matmul, cases::convolution, cases::experts].map(|draw| draw(seed)));
    let is_float_output = |buffer: &Buffer| buffer.role == Role::Output && buffer.data_type == DataType::Float;
    check::in_parallel(
        contractions.filter(|case| case.program.buffers().iter().any(is_float_output)).enumerate(),
        |(number, case)| {
            let options = CompileOptions { tf32: Tf32::ALL, variants: Variants::All(number % 5), ..Default::default() };
            let tolerance = check::tolerance([DataType::Half]);
            check::against_interpreter(&gpu, &Case { tolerance, ..case }, &options)
        },
    );
}

#[test]
fn padded_rows_keep_their_elements() {
    let Some(gpu) = gpu() else { return };
    check::in_parallel((0..4).map(cases::long_rows), |case| {
        check::against_interpreter(&gpu, &case, &CompileOptions::default())
    });
}

#[test]
fn unordered_sums_keep_the_gradients_of_attention() {
    let Some(gpu) = gpu() else { return };
    let cases = (0..200).map(cases::attention).filter(|case| has_unordered_sum(case, true));
    check::in_parallel(cases.enumerate(), |(number, case)| {
        let options =
            CompileOptions { allow_unordered_sums: true, variants: Variants::All(number % 4), ..Default::default() };
        check::against_interpreter(&gpu, &case, &options)
    });
}

#[test]
fn no_sum_is_unordered_unless_that_is_allowed() {
    let count = |is_allowed| (0..200).filter(|&seed| has_unordered_sum(&cases::attention(seed), is_allowed)).count();
    assert_eq!(count(false), 0);
    assert!(count(true) >= 20);
}

fn has_unordered_sum(case: &Case, allow_unordered_sums: bool) -> bool {
    let plan = Plan::new(&case.program, Target::H100, Preferences { allow_unordered_sums, ..Default::default() });
    plan.unwrap().has_unordered_sums()
}

macro_rules! random_tests {
    ($($name:ident: $draw:path),* $(,)?) => {$(
        #[test]
        fn $name() {
            check_random($draw);
        }
    )*};
}

random_tests! {
    random_graphs: cases::graph,
    random_loops: cases::loops,
    random_matmuls: cases::matmul,
    random_siblings: cases::siblings,
    random_quantized_matmuls: cases::quantized_matmul,
    random_weight_only_layers: cases::weight_only,
    random_experts: cases::experts,
    random_convolutions: cases::convolution,
    random_patches: cases::patches,
    random_attention: cases::attention,
    random_scatters: cases::scatter,
    random_sorts: cases::sort,
    random_scans: cases::scan,
}
