//! The GEMMs of a mixture of experts, each in one launch over all the experts.

use ferrodnn_ir::{Contraction, Routing, Space, View};

use crate::kernel::KernelBuilder;
use crate::plan::gemm::epilogue::epilogue_of;
use crate::plan::gemm::index_map::{GemmAxis, IndexMap};
use crate::plan::gemm::portable::{Jobs, PortableGemm, define_routing};
use crate::plan::hopper::experts;
use crate::plan::loops;
use crate::plan::planner::Planner;

pub(super) fn plan_routed(planner: &mut Planner, contraction: &Contraction, routing: &Routing) {
    let (ferrodnn_ir::OperandPair { a, b }, epilogue) = (&contraction.pairs[0], epilogue_of(contraction));
    // Rows that nothing reaches are zero.
    let space = Space::new(&epilogue.dims);
    space.store(epilogue.output(), 0.0);
    loops::plan_space(planner, space, epilogue.body.precision());

    let (mut kernel, segments) = (reader_of(planner, contraction, &routing.starts), routing.starts.dims[0]);
    kernel.field("experts", b.view.dims[0]).field("tokens", a.view.dims[0]);
    define_routing(&mut kernel, Some(routing));
    if experts::applies(planner, contraction) {
        return experts::plan_routed(planner, contraction, segments, kernel);
    }

    let mut index_map = IndexMap::default();
    // The job finds its expert, so the grid has no batch.
    index_map.push(GemmAxis::Batch, 1, [None, Some((0, 1)), None]);
    index_map.push(GemmAxis::Row, epilogue.dims[0], [Some((0, 1)), None, Some((0, 1))]);
    index_map.push(GemmAxis::Column, epilogue.dims[1], [None, Some((2, 1)), Some((1, 1))]);
    index_map.push(GemmAxis::K, a.view.dims[1], [Some((1, 1)), Some((1, 1)), None]);
    PortableGemm {
        operands: [a.clone(), b.clone()],
        more_b: &[],
        index_map,
        epilogue: &epilogue,
        jobs: Jobs::Routed { segments },
        kernel,
    }
    .plan(planner);
}

pub(super) fn plan_segmented(planner: &mut Planner, contraction: &Contraction, starts: &View) {
    let mut kernel = reader_of(planner, contraction, starts);
    define_routing(&mut kernel, None);
    if experts::applies(planner, contraction) {
        return experts::plan_segmented(planner, contraction, kernel);
    }
    let (ferrodnn_ir::OperandPair { a, b }, epilogue) = (&contraction.pairs[0], epilogue_of(contraction));
    let mut index_map = IndexMap::default();
    index_map.push(GemmAxis::Batch, epilogue.dims[0], [None, None, Some((0, 1))]);
    index_map.push(GemmAxis::Row, epilogue.dims[1], [Some((1, 1)), None, Some((1, 1))]);
    index_map.push(GemmAxis::Column, epilogue.dims[2], [None, Some((1, 1)), Some((2, 1))]);
    index_map.push(GemmAxis::K, a.view.dims[0], [Some((0, 1)), Some((0, 1)), None]);
    PortableGemm {
        operands: [a.clone(), b.clone()],
        more_b: &[],
        index_map,
        epilogue: &epilogue,
        jobs: Jobs::Segmented,
        kernel,
    }
    .plan(planner);
}

/// The kernel that will read the segments' starts.
fn reader_of(planner: &Planner, contraction: &Contraction, starts: &View) -> KernelBuilder {
    let mut kernel =
        KernelBuilder::new(if experts::applies(planner, contraction) { "gemm/pack_segments" } else { "gemm/portable" });
    kernel.field("starts", starts).field("segments", starts.dims[0]);
    kernel
}
