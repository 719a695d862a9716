//! What fusion and layout assignment are told a kernel will take: the cycles of its slowest thread.

use ferrodnn_ir::{Contraction, Form, Precision, Primitive};

use crate::planner::Planner;
use crate::simd::Cell;
use crate::{convolution, gemm, image, integer, loops};

/// `None` if the kernel cannot run. The planner is a fresh one, and is good for nothing afterwards.
pub(crate) fn cycles(planner: &mut Planner, primitive: &Primitive) -> Option<f64> {
    let own = match primitive {
        Primitive::Loop(kernel) => loops::cycles(planner, kernel)?,
        Primitive::Contraction(contraction) => {
            match (integer::narrowed(planner.features(), contraction), contraction.accumulator()) {
                (Some(narrowed), _) => of_contraction::<f32>(planner, &narrowed)?,
                (_, Precision::Single) => of_contraction::<f32>(planner, contraction)?,
                (_, Precision::Double) => of_contraction::<f64>(planner, contraction)?,
            }
        }
        // There is no launch to save.
        Primitive::Maps(_) => return None,
        Primitive::Window(window) => {
            let work = [&window.input, &window.output].map(|view| image::staging_cycles(planner.costs(), view));
            (work[0] + work[1]) / planner.choose_thread_count(work[0] + work[1]) as f64
        }
        // No pass changes these.
        _ => 0.0,
    };
    Some(own + planner.launching() / planner.thread_count() as f64)
}

fn of_contraction<E: Cell>(planner: &mut Planner, contraction: &Contraction) -> Option<f64> {
    let computing = match &contraction.form {
        Form::Matmul => gemm::cycles::<E>(planner, contraction)?,
        Form::Convolution(geometry) => convolution::cycles::<E>(planner, contraction, geometry)?,
        Form::Routed(_) | Form::Segmented(_) => return Some(0.0),
    };
    let stored = contraction.epilogue.stores.iter().map(|store| &store.view);
    let moving = planner.moving(contraction.operand_reads().chain(contraction.epilogue.loads()).chain(stored));
    Some(computing + moving / planner.thread_count() as f64)
}
