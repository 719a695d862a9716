//! Many threads on one plan, with an allocator that counts for each thread.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use ferrodnn::ops::{self, Convolution, PointwiseMode};
use ferrodnn::{Binding, DataType, Graph};

use crate::{cpu, difference};

struct Counting;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise is the one that this needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: as above.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn eight_threads_share_a_plan_and_get_the_same_bits_without_allocating() {
    let (handle, mut graph) = (cpu(), Graph::new(DataType::Float));
    let (x, w) = (graph.input("x", [1, 4, 6, 6]), graph.input("w", [4, 4, 3, 3]));
    let product = graph.add(ops::conv_fprop(x, w, Convolution::default())).y;
    let y = graph.pointwise(PointwiseMode::TanhFwd, [product]);
    graph.output(y);
    let (plan, values) = (handle.build(&graph).unwrap(), Vec::from_iter((0..144).map(|at| (at as f32).sin() / 3.0)));
    let work = || {
        let (mut workspace, mut first, mut result) = (plan.workspace().unwrap(), None, [0.0_f32; 64]);
        for round in 0..12_500 {
            if round % 500 == 0 {
                handle.build(&difference().0).unwrap();
            }
            let before = ALLOCATIONS.get();
            let bindings = [Binding::input(x, &values), Binding::input(w, &values), Binding::output(y, &mut result)];
            plan.execute(&bindings, &mut workspace).unwrap();
            assert!(round == 0 || ALLOCATIONS.get() == before, "execution {round} allocates");
            assert_eq!(*first.get_or_insert(result), result);
        }
        result
    };
    let results = std::thread::scope(|scope| [(); 8].map(|()| scope.spawn(work)).map(|thread| thread.join().unwrap()));
    assert!(results.iter().all(|result| *result == results[0] && result[0] != 0.0));
}

#[test]
fn no_operation_allocates_when_it_is_executed() {
    let handle = cpu();
    let samples = ops::SCHEMAS.iter().flat_map(|schema| (0..12).map(|seed| schema.sample(seed)));
    for graph in samples.filter(|graph| !matches!(graph.nodes()[0].op, ferrodnn::Op::CustomOp(_))) {
        let plan = handle.build(&graph).unwrap();
        let (graph, mut workspace) = (plan.graph().unwrap(), plan.workspace().unwrap());
        let inputs = ferrodnn::internal::random_inputs(graph, 0).unwrap();
        let mut outputs = plan.run(&inputs).unwrap();
        let bindings: Vec<_> = (inputs.iter().map(|(&id, array)| Binding::input(id, array.bytes())))
            .chain(outputs.iter_mut().map(|(&id, array)| Binding::output(id, array.bytes_mut())))
            .collect();
        let before = ALLOCATIONS.get();
        plan.execute(&bindings, &mut workspace).unwrap();
        assert_eq!(ALLOCATIONS.get(), before, "{plan}");
    }
}
