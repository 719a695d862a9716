//! The search, on a device whose kernels take the times that a table gives.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use ferrodnn_ir::{
    CompileOptions, Control, Declined, Executable, Failure, Interpreter, KernelReport, Program, Variants,
};

use super::search::{Search, Timing, build, fastest_first};
use crate::engine::{Knobs, setting_for};
use crate::plugin::Plugins;
use crate::trial::Trial;
use crate::{DataType, Device, Engine, Graph, Handle, Result, ValidGraph, ops};

thread_local! {
    static CLOCK: Cell<u64> = const { Cell::new(0) };
}

#[derive(Clone, Copy, Default)]
struct Mock {
    /// By kernel and variant.
    ticks: [&'static [u64]; 3],
    /// What a whole run takes longer with these variants.
    penalty: Option<([usize; 3], u64)>,
    /// A variant of the last kernel that writes nothing.
    wrong: Option<usize>,
}

struct MockExecutable {
    mock: Mock,
    variants: [usize; 3],
    interpreter: Box<dyn Executable>,
}

impl ferrodnn_ir::Device for Mock {
    fn compile(
        &self,
        program: &Program,
        options: &CompileOptions,
    ) -> std::result::Result<Box<dyn Executable>, Declined> {
        let known = |kernel: usize| Some(options.variants.of(kernel)).filter(|&own| own < self.ticks[kernel].len());
        let variants = [0, 1, 2].map(|kernel| known(kernel).unwrap_or(0));
        Ok(Box::new(MockExecutable { mock: *self, variants, interpreter: Interpreter.compile(program, options)? }))
    }
}

impl Executable for MockExecutable {
    fn program(&self) -> &Program {
        self.interpreter.program()
    }

    fn report(&self, kernel: usize) -> KernelReport {
        let (method, alternatives) = (self.variants[kernel].to_string(), self.mock.ticks[kernel].len() - 1);
        KernelReport { method, alternatives, ..KernelReport::default() }
    }

    fn workspace_size(&self) -> usize {
        self.interpreter.workspace_size()
    }

    unsafe fn run(
        &self,
        addresses: &[*mut u8],
        workspace: *mut u8,
        control: Control,
    ) -> std::result::Result<(), Failure> {
        let Mock { ticks, penalty, wrong } = self.mock;
        let own: u64 = (0..3).filter(|&at| control.includes(at)).map(|at| ticks[at][self.variants[at]]).sum();
        let penalty = penalty.filter(|(variants, _)| control.only.is_none() && *variants == self.variants);
        CLOCK.set(CLOCK.get() + own + penalty.map_or(0, |(_, ticks)| ticks));
        if wrong == Some(self.variants[2]) {
            return Ok(());
        }
        // SAFETY: the caller's promise is passed on.
        unsafe { self.interpreter.run(addresses, workspace, control) }
    }
}

fn three_matmuls() -> ValidGraph {
    let mut graph = Graph::new(DataType::Float);
    let x = graph.input("x", [4, 4]);
    let y = (0..3).fold(x, |y, _| graph.add(ops::matmul(y, x)).c);
    graph.output(y);
    graph.validate().unwrap()
}

fn engine(mock: Mock) -> Engine {
    Handle::with_compiler(Device::Cpu, Arc::new(mock), &Plugins::default()).unwrap().engines().remove(0)
}

fn ticks(trial: &mut Trial, only: Option<usize>) -> Result<Duration> {
    CLOCK.set(0);
    trial.repeat(1, only).map(|_| Duration::from_micros(CLOCK.get()))
}

/// Every candidate, and the winner's knobs.
fn tune(mock: Mock) -> (Vec<Timing>, Knobs) {
    let mut reports = Vec::new();
    let timings = Search::new(&three_matmuls(), &[engine(mock)], &ticks, Default::default())
        .unwrap()
        .run(|done, total| reports.push((done, total)));
    assert!(reports.is_sorted() && reports.iter().all(|(done, total)| done <= total), "{reports:?}");
    let knobs = timings[fastest_first(&timings)[0]].knobs.clone();
    (timings, knobs)
}

fn each(list: &str) -> Knobs {
    Knobs::from([("ferrodnn.kernel_variants".into(), list.into())])
}

const TICKS: [&[u64]; 3] = [&[100, 50, 120], &[100], &[100, 130, 90, 40]];

#[test]
fn each_kernel_gets_its_fastest_variant() {
    let (timings, knobs) = tune(Mock { ticks: TICKS, ..Mock::default() });
    let times: Vec<_> = timings.iter().map(|timing| timing.time.as_ref().unwrap().as_micros()).collect();
    assert_eq!((times, knobs), (vec![300, 280, 310, 240, 190], each("1:1,3:3")));
}

#[test]
fn the_combination_must_win_as_a_whole() {
    let (timings, knobs) = tune(Mock { ticks: TICKS, penalty: Some(([1, 0, 3], 60)), ..Mock::default() });
    assert_eq!((&timings[4].knobs, knobs), (&each("1:1,3:3"), setting_for(&Variants::All(3))));
}

#[test]
fn a_variant_with_wrong_results_is_in_no_combination() {
    let (timings, knobs) = tune(Mock { ticks: TICKS, wrong: Some(3), ..Mock::default() });
    assert!(timings[3].time.as_ref().is_err_and(|error| error.to_string().contains("is off by")));
    assert_eq!(knobs, each("1:1,3:2"));
}

#[test]
fn noise_does_not_move_a_kernel_and_no_plan_is_timed_twice() {
    let (timings, knobs) = tune(Mock { ticks: [&[100, 99], &[100, 99], &[100]], ..Mock::default() });
    assert_eq!((timings.len(), knobs), (2, Knobs::new()));
    let (timings, knobs) = tune(Mock { ticks: [&[100, 50], &[100, 50], &[100]], ..Mock::default() });
    assert_eq!((timings.len(), knobs), (2, setting_for(&Variants::All(1))));
}

#[test]
fn a_saved_plan_keeps_the_variant_of_each_kernel() {
    let engine = engine(Mock { ticks: TICKS, ..Mock::default() });
    let saved = build(&three_matmuls(), &engine, &each("1:1,3:3")).unwrap().to_bytes().unwrap();
    // SAFETY: the plan holds no machine code.
    let restored = unsafe { engine.handle().restore(&saved) }.unwrap();
    assert_eq!(restored.kernels().into_iter().map(|kernel| kernel.method).collect::<Vec<_>>(), ["1", "0", "3"]);
}
