//! The choice of an algorithm for forward convolutions.

use super::{Forward, borders, depthwise, direct, lanewise, phase_group, subgrids, winograd};
use crate::evaluator::Axes;
use crate::integer::takes_integers;
use crate::planner::Planner;
use crate::simd::Cell;

#[derive(Clone, Copy)]
pub(super) enum Algorithm {
    Direct,
    DirectByZones,
    Winograd,
    DilatedWinograd,
    IntegerWinograd,
    Depthwise,
    Lanewise,
}

impl Algorithm {
    /// The fastest algorithms, each with the phases that it takes. With `must_reduce`, only those whose epilogue may reduce.
    ///
    /// The phases must be those of one convolution, and so have the same groups and channels.
    pub fn choose<'a, E: Cell>(
        planner: &Planner,
        phases: &'a [Forward],
        must_reduce: bool,
    ) -> Vec<(Self, &'a [Forward])> {
        let is_narrow =
            |phase: &Forward| lanewise::suits::<E>(planner, &phase.geometry) && !takes_integers(&phase.epilogue);
        if phases.iter().all(is_narrow) {
            let is_depthwise = phases.iter().all(|phase| depthwise::suits::<E>(planner, phase));
            if is_depthwise && (must_reduce || planner.prefers(true)) {
                return vec![(Self::Depthwise, phases)];
            }
            if !must_reduce {
                return vec![(Self::Lanewise, phases)];
            }
        }
        let all_suit_winograd = |pieces: Vec<_>| pieces.iter().all(|it| winograd::suits_forward::<E>(planner, it));
        let of_wide_groups = |phase: &Forward| match must_reduce {
            false if winograd::suits_forward::<E>(planner, phase) => Self::Winograd,
            false if subgrids::of(phase).is_some_and(all_suit_winograd) => Self::DilatedWinograd,
            false if takes_integers(&phase.epilogue) && winograd::suits_integers(planner, phase) => {
                Self::IntegerWinograd
            }
            false if !takes_integers(&phase.epilogue) && borders::of::<E>(planner, phase).is_some() => {
                Self::DirectByZones
            }
            _ => Self::Direct,
        };
        phases.iter().map(|phase| (of_wide_groups(phase), std::slice::from_ref(phase))).collect()
    }

    /// Whether it can run the reductions in a phase's epilogue.
    pub fn can_reduce(self, phase: &Forward) -> bool {
        match self {
            Self::Direct => direct::can_run_epilogue(phase),
            Self::Depthwise => true,
            Self::DirectByZones | Self::Winograd | Self::DilatedWinograd | Self::IntegerWinograd | Self::Lanewise => {
                false
            }
        }
    }

    pub fn epilogue_axes(self, phase: &Forward) -> Axes {
        match self {
            Self::Direct | Self::DirectByZones | Self::Winograd | Self::DilatedWinograd | Self::IntegerWinograd => {
                direct::image_axes()
            }
            Self::Depthwise | Self::Lanewise => depthwise::epilogue_axes(phase),
        }
    }

    pub fn plan<E: Cell>(self, planner: &mut Planner, phases: &[Forward]) {
        match self {
            Self::Direct => phases.iter().for_each(|phase| direct::plan_forward::<E>(planner, phase)),
            Self::DirectByZones => {
                let zones: Vec<_> =
                    phases.iter().flat_map(|phase| borders::of::<E>(planner, phase)).flatten().collect();
                Self::Direct.plan::<E>(planner, &zones);
            }
            Self::Winograd => phases.iter().for_each(|phase| winograd::plan_forward::<E>(planner, phase)),
            Self::DilatedWinograd => {
                let pieces = phases.iter().flat_map(subgrids::of).flatten();
                pieces.for_each(|piece| winograd::plan_forward::<E>(planner, &piece));
            }
            Self::IntegerWinograd => phases.iter().for_each(|phase| winograd::plan_integers(planner, phase)),
            Self::Depthwise => phase_group::plan::<depthwise::InPlace<E>>(planner, phases),
            Self::Lanewise => phase_group::plan::<lanewise::Convolve<E>>(planner, phases),
        }
    }
}
