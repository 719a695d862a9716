//! Hoisting: what an epilogue computes along one axis alone, such as a batch norm's factors, gets a map of its own where that
//! costs less.

use super::CostModel;
use crate::{Body, Contraction, DataType, Kernel, Loop, Op, Primitive, Program, Type, ValueId, packed_strides};

pub(super) fn hoist_lines(program: &mut Program, costs: &dyn CostModel) {
    for mut kernel in std::mem::take(&mut program.kernels) {
        if let Primitive::Contraction(contraction) = &kernel.primitive
            && let Some([map, rest]) = split(contraction, program)
            && costs
                .cost(&map)
                .zip(costs.cost(&rest))
                .is_some_and(|(map, rest)| Some(map + rest) < costs.cost(&kernel.primitive))
        {
            program.kernels.push(Kernel { primitive: map, nodes: kernel.nodes.clone() });
            kernel.primitive = rest;
        }
        program.kernels.push(kernel);
    }
}

fn split(contraction: &Contraction, program: &mut Program) -> Option<[Primitive; 2]> {
    let Contraction { dims, epilogue, .. } = contraction;
    let (axis, values) =
        (0..dims.len()).map(|axis| (axis, computed_along(epilogue, axis))).find(|(_, own)| !own.is_empty())?;
    let line = Vec::from_iter((0..dims.len()).map(|other| if other == axis { dims[axis] } else { 1 }));
    let (mut map, mut rest) = (Body { ops: epilogue.ops.clone(), stores: Vec::new() }, contraction.clone());
    for value in values {
        let view = program.temporary("hoisted", DataType::Float, &line, &packed_strides(&line)).broadcast(dims);
        map.store(view.clone(), value);
        rest.epilogue.ops[value] = Op::Load(view);
    }
    map.prune();
    rest.epilogue.prune();
    let same = |per_axis: &[usize]| Some(per_axis.to_vec());
    let map = Loop::new(&line, &vec![false; line.len()], map.reindexed(&line, same, |_| None)?)?;
    Some([Primitive::Loop(map), Primitive::Contraction(rest)])
}

/// The results of arithmetic that move along this axis only, and that meet values which move along others too.
fn computed_along(body: &Body, axis: usize) -> Vec<ValueId> {
    let (along, across) = (body.varies(|own| own == axis), body.varies(|own| own != axis));
    let is_arithmetic = |value: ValueId| matches!(body.ops[value], Op::Unary(..) | Op::Binary(..) | Op::MulAdd(..));
    let meets_others =
        |value: ValueId| body.ops.iter().zip(&across).any(|(op, &across)| across && op.operands().any(|x| x == value));
    let is_line = |value: ValueId| along[value] && !across[value] && body.type_of(value) == Type::F32;
    (0..body.ops.len()).filter(|&value| is_line(value) && is_arithmetic(value) && meets_others(value)).collect()
}
