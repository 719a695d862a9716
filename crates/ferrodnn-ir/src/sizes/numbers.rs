//! The numbers in a procedure that may follow from sizes.
//!
//! One that is missed here does no harm: samples then differ in their structure, and no stencil is made of them.

use crate::{Body, Loop, Op, Primitive, Procedure, Scalar};

/// Takes a number, and gives the one to put in its place.
pub(super) type Visit<'a> = &'a mut dyn FnMut(i64) -> i64;

pub(crate) fn numbers_of(procedure: &mut Procedure) -> Vec<i64> {
    let mut numbers = Vec::new();
    for_each_number(procedure, &mut |number| {
        numbers.push(number);
        number
    });
    numbers
}

pub(super) fn for_each_number(procedure: &mut Procedure, visit: Visit) {
    sizes(procedure.program.buffers.iter_mut().map(|buffer| &mut buffer.len), visit);
    let primitive = &mut procedure.program.kernels[0].primitive;
    for view in primitive.views_mut() {
        sizes([&mut view.offset].into_iter().chain(&mut view.dims).chain(&mut view.strides), visit);
    }
    match primitive {
        Primitive::Loop(kernel) => in_loop(kernel, visit),
        Primitive::Maps(maps) => maps.iter_mut().for_each(|map| in_loop(map, visit)),
        Primitive::Contraction(contraction) => {
            sizes(&mut contraction.dims, visit);
            in_body(&mut contraction.epilogue, visit);
            let prologues = contraction.operands_mut().filter_map(|operand| operand.prologue.as_mut());
            prologues.for_each(|body| in_body(body, visit));
        }
        Primitive::Attention(attention) => sizes([&mut attention.keys], visit),
        _ => {}
    }
}

fn sizes<'a>(sizes: impl IntoIterator<Item = &'a mut usize>, visit: Visit) {
    sizes.into_iter().for_each(|size| *size = visit(*size as i64) as usize);
}

fn in_loop(kernel: &mut Loop, visit: Visit) {
    sizes(&mut kernel.dims, visit);
    in_body(&mut kernel.body, visit);
}

fn in_body(body: &mut Body, visit: Visit) {
    for op in &mut body.ops {
        match op {
            Op::Index(weights) => sizes(weights, visit),
            Op::Gather { reach, .. } => sizes([reach], visit),
            Op::Constant(_, Scalar::Int(number)) => *number = visit(*number),
            // A count, such as the divisor of a mean.
            Op::Constant(own, number @ Scalar::Float(_)) if is_count(number.as_f64()) => {
                *number = own.convert(Scalar::Int(visit(number.as_f64() as i64)))
            }
            _ => {}
        }
    }
}

fn is_count(number: f64) -> bool {
    number.fract() == 0.0 && (1.0..1e15).contains(&number.abs())
}
