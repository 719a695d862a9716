//! The products of a mixture of experts, each in one launch over all the experts.

use ferrodnn_ir::{Contraction, Routing, Space, View};

use super::digits::{Digits, Part};
use super::epilogue_of;
use super::portable::{Jobs, Product};
use crate::kernel::Kernel;
use crate::plan::hopper::experts;
use crate::plan::{Planner, loops};

pub(super) fn plan_routed(planner: &mut Planner, contraction: &Contraction, routing: &Routing) {
    let (ferrodnn_ir::OperandPair { a, b }, epilogue) = (&contraction.pairs[0], epilogue_of(contraction));
    // Rows that nothing reaches are zero.
    let space = Space::new(&epilogue.dims);
    space.store(epilogue.output(), 0.0);
    loops::plan_space(planner, space, epilogue.body.precision());

    let (mut kernel, segments) = (reader_of(planner, contraction, &routing.starts), routing.starts.dims[0]);
    kernel.field("experts", b.view.dims[0]).field("tokens", a.view.dims[0]);
    if let Some(sources) = &routing.source {
        kernel.field("sources", sources).field("source_count", sources.dims[0]);
    }
    if let Some((tokens, ranks)) = &routing.destination {
        kernel.field("destinations", tokens).field("ranks", ranks).field("top_k", routing.top_k);
        kernel.field("destination_count", tokens.dims[0].min(ranks.dims[0]));
    }
    if experts::applies(planner, contraction) {
        return experts::plan_routed(planner, contraction, segments, kernel);
    }

    let mut digits = Digits::default();
    // The job finds its expert, so the grid has no batch.
    digits.push(Part::Batch, 1, [None, Some((0, 1)), None]);
    digits.push(Part::Row, epilogue.dims[0], [Some((0, 1)), None, Some((0, 1))]);
    digits.push(Part::Column, epilogue.dims[1], [None, Some((2, 1)), Some((1, 1))]);
    digits.push(Part::Depth, a.view.dims[1], [Some((1, 1)), Some((1, 1)), None]);
    Product {
        factors: [a.clone(), b.clone()],
        twin: None,
        digits,
        epilogue: &epilogue,
        jobs: Jobs::Routed { segments },
        kernel,
    }
    .plan(planner);
}

pub(super) fn plan_segmented(planner: &mut Planner, contraction: &Contraction, starts: &View) {
    let kernel = reader_of(planner, contraction, starts);
    if experts::applies(planner, contraction) {
        return experts::plan_segmented(planner, contraction, kernel);
    }
    let (ferrodnn_ir::OperandPair { a, b }, epilogue) = (&contraction.pairs[0], epilogue_of(contraction));
    let mut digits = Digits::default();
    digits.push(Part::Batch, epilogue.dims[0], [None, None, Some((0, 1))]);
    digits.push(Part::Row, epilogue.dims[1], [Some((1, 1)), None, Some((1, 1))]);
    digits.push(Part::Column, epilogue.dims[2], [None, Some((1, 1)), Some((2, 1))]);
    digits.push(Part::Depth, a.view.dims[0], [Some((0, 1)), Some((0, 1)), None]);
    Product { factors: [a.clone(), b.clone()], twin: None, digits, epilogue: &epilogue, jobs: Jobs::Segmented, kernel }
        .plan(planner);
}

/// The kernel that will read the segments' starts.
fn reader_of(planner: &Planner, contraction: &Contraction, starts: &View) -> Kernel {
    let mut kernel =
        Kernel::new(if experts::applies(planner, contraction) { "product/pack_segments" } else { "product/portable" });
    kernel.field("starts", starts).field("segments", starts.dims[0]);
    kernel
}
