//! Hands each primitive to its planner.

use ferrodnn_ir::{Form, Precision, Primitive};

use crate::planner::Planner;
use crate::simd::Cell;
use crate::{attention, convolution, gemm, integer, loops, pooling, scan, scatter, sort};

pub(crate) fn plan(planner: &mut Planner, primitive: &Primitive) {
    if let Primitive::Contraction(contraction) = primitive
        && let Some(narrowed) = integer::narrowed(planner.features(), contraction)
    {
        return plan_in::<f32>(planner, &Primitive::Contraction(narrowed));
    }
    let takes_doubles = match primitive {
        Primitive::Contraction(contraction) => contraction.accumulator() == Precision::Double,
        Primitive::Window(window) => pooling::needs_doubles(window),
        Primitive::Attention(attention) => attention.precision == Precision::Double,
        _ => false,
    };
    if takes_doubles { plan_in::<f64>(planner, primitive) } else { plan_in::<f32>(planner, primitive) }
}

fn plan_in<E: Cell>(planner: &mut Planner, primitive: &Primitive) {
    match primitive {
        Primitive::Loop(kernel) => loops::plan(planner, kernel),
        Primitive::Contraction(contraction) => match &contraction.form {
            Form::Matmul => gemm::plan_matmul::<E>(planner, contraction),
            Form::Convolution(geometry) => convolution::plan::<E>(planner, contraction, geometry),
            Form::Routed(routing) => gemm::plan_routed::<E>(planner, contraction, routing),
            Form::Segmented(starts) => gemm::plan_segmented::<E>(planner, contraction, starts),
        },
        Primitive::Window(window) => pooling::plan::<E>(planner, window),
        Primitive::Attention(kernel) => attention::plan::<E>(planner, kernel),
        Primitive::Scatter(kernel) => scatter::plan(planner, kernel),
        Primitive::Sort(kernel) => sort::plan(planner, kernel),
        Primitive::Scan(kernel) => scan::plan(planner, kernel),
        Primitive::Maps(maps) => maps.iter().for_each(|map| loops::plan(planner, map)),
        Primitive::Opaque(_) => {}
    }
}
