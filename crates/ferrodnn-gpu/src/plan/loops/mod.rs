//! Maps and reductions.

mod map;
mod rows;
mod thread_groups;

use ferrodnn_ir::{Loop, Precision, Space, View};

use super::planner::Planner;
use crate::body::Elementwise;
use crate::kernel::KernelLaunch;
use thread_groups::ThreadGroups;

/// Sums across rows need rows that stay in registers, and scratch.
pub(super) fn accepts(planner: &Planner, kernel: &Loop) -> bool {
    kernel.body.stores.iter().all(|store| !store.across_rows)
        || (planner.preferences.scratch_limit.is_none() && ThreadGroups::new(planner, &kernel.simplified()).is_resident)
}

/// The loop must be simplified.
pub(super) fn plan(planner: &mut Planner, kernel: &Loop) {
    let map = Elementwise { dims: kernel.dims.clone(), body: kernel.body.clone() };
    match kernel.dims.len() {
        _ if kernel.reduces() => {
            if let Some(totals) = rows::plan(planner, kernel) {
                plan_space(planner, totals, kernel.body.precision());
            }
        }
        0 => map::plan(planner, &map.arranged(&[None])),
        _ => map::plan(planner, &map),
    }
}

/// Maps whose kernels have the same source share launches.
pub(super) fn plan_maps(planner: &mut Planner, maps: &[Loop]) {
    maps.iter().for_each(|map| plan(planner, map));
    let mut launches = std::mem::take(&mut planner.step.launches);
    launches.sort_by(|a, b| a.source.text.cmp(&b.source.text));
    let alike = launches.chunk_by(|a, b| a.source == b.source);
    planner.step.launches = alike.flat_map(KernelLaunch::batches).collect();
    planner.step.methods = vec![format!("{} maps in {} launches", maps.len(), planner.step.launches.len())];
}

/// Plans what another primitive has written in a space.
pub(super) fn plan_space(planner: &mut Planner, space: Space, precision: Precision) {
    let kernel = planner.buffers.finish(space, precision);
    plan(planner, &kernel);
}

/// Plans `to = from`, summed along the axes where `to` has size 1 or stride 0.
pub(super) fn plan_sum(planner: &mut Planner, from: &View, to: &View) {
    let summed = (0..to.dims.len()).filter(|&axis| to.dims[axis] == 1 || to.strides[axis] == 0);
    let space = Space::reducing(&from.dims, summed);
    space.store(to, space.load(from).sum());
    plan_space(planner, space, Precision::Single);
}
