//! Convolutions. The gradient of the input is rewritten as forward convolutions, so there are two problems, each with
//! three algorithms: a GEMM over patches of the input, Winograd's, and those for narrow groups.

mod algorithm;
mod borders;
mod depthwise;
mod direct;
mod geometry;
mod lanewise;
mod paired_taps;
mod patch;
mod phase_group;
mod phases;
mod subgrids;
mod winograd;

use ferrodnn_ir::{Body, Contraction, Convolution, Direction, Loop, Op, Operand, OperandPair, Scalar, Store, View};

use self::algorithm::Algorithm;
use self::geometry::{Geometry, split_channels};
use crate::evaluator::Axes;
use crate::gemm::Epilogue;
use crate::image::{as_image, staging_cycles};
use crate::planner::Planner;
use crate::simd::Cell;

/// About the pixels that go through an epilogue at once.
const STRIP_ROWS: usize = 64;

/// `y [N, D, H, W, G, K]` from `x [N, D, H, W, G × C]` and a filter `[G, Rd, Rh, Rw, C, K]`.
struct Forward {
    geometry: Geometry,
    x: View,
    /// Code that computes `x`, if it is not stored. Only a convolution that is a plain GEMM can have it.
    prologue: Option<Body>,
    filter: View,
    /// Code over `y`.
    epilogue: Body,
}

/// The filter of a [`Forward`], from its `x` and the gradient of its `y`, which has the groups and their channels on
/// one axis.
struct FilterGradient {
    geometry: Geometry,
    x: View,
    dy: View,
    /// Code over the filter.
    epilogue: Body,
}

/// What a convolution of any direction comes to.
enum Reformulated {
    /// The phases that terms reach, and the epilogues of the others.
    Forward(Vec<Forward>, Vec<Body>),
    FilterGradient(Box<FilterGradient>),
}

impl Reformulated {
    fn of(contraction: &Contraction, convolution: &Convolution) -> Self {
        let OperandPair { a, b } = &contraction.pairs[0];
        let prologue = a.prologue.as_ref().map(|prologue| moved(prologue, as_image));
        let (a, b, groups) = (&a.view, &b.view, convolution.groups);
        let [x, w, y] = convolution.direction.as_xwy(&a.dims, &b.dims, &contraction.dims);
        let geometry = Geometry::new(convolution, x, w, y);
        let as_output = |view: &View| split_channels(&as_image(view), groups);
        let as_filter = |view: &View| geometry::as_filter(view, groups);
        let x = as_image(a);
        match convolution.direction {
            Direction::Fprop => {
                let epilogue = moved(&contraction.epilogue, as_output);
                Self::Forward(vec![Forward { geometry, x, prologue, filter: as_filter(b), epilogue }], Vec::new())
            }
            Direction::Wgrad => {
                let epilogue = moved(&contraction.epilogue, as_filter);
                Self::FilterGradient(Box::new(FilterGradient { geometry, x, dy: as_image(b), epilogue }))
            }
            Direction::Dgrad => {
                let (mut forwards, mut unreached) = (Vec::new(), Vec::new());
                for phase in phases::of(&geometry) {
                    let epilogue = moved(&contraction.epilogue, |view| phase.pixels_of(&as_output(view)));
                    match phase.convolution(&as_filter(b)) {
                        Some((geometry, filter)) => {
                            forwards.push(Forward { geometry, x: x.clone(), prologue: None, filter, epilogue })
                        }
                        None => unreached.push(epilogue),
                    }
                }
                Self::Forward(forwards, unreached)
            }
        }
    }
}

pub(crate) fn plan<E: Cell>(planner: &mut Planner, contraction: &Contraction, convolution: &Convolution) {
    match Reformulated::of(contraction, convolution) {
        Reformulated::FilterGradient(gradient) => gradient.plan::<E>(planner),
        Reformulated::Forward(phases, unreached) => {
            unreached.into_iter().for_each(|epilogue| crate::loops::plan(planner, &of_zeros(epilogue)));
            for (algorithm, phases) in Algorithm::choose::<E>(planner, &phases, contraction.reduces()) {
                algorithm.plan::<E>(planner, phases);
            }
        }
    }
}

/// The cycles that the slowest thread is expected to compute for, by the direct algorithm, if the convolution can run.
///
/// An epilogue is moved to other axes by moving its views, which only loads and stores have. It may reduce only where one
/// implicit GEMM or one depthwise pass is the best way.
pub(crate) fn cycles<E: Cell>(
    planner: &mut Planner,
    contraction: &Contraction,
    convolution: &Convolution,
) -> Option<f64> {
    let [OperandPair { a: Operand { view: a, prologue }, b: Operand { view: b, prologue: None } }] =
        &contraction.pairs[..]
    else {
        return None;
    };
    let mut ops = prologue.iter().chain([&contraction.epilogue]).flat_map(|body| &body.ops);
    if ops.any(|op| matches!(op, Op::Index(_) | Op::LoadBlock(..))) {
        return None;
    }
    let reformulated = Reformulated::of(contraction, convolution);
    let fastest = match &reformulated {
        Reformulated::Forward(phases, _) => Algorithm::choose::<E>(planner, phases, false),
        Reformulated::FilterGradient(_) => Vec::new(),
    };
    if let [(Algorithm::Direct, [forward])] = fastest[..]
        && convolution.direction == Direction::Fprop
        && let Some(matrices) = direct::as_matrices(forward, &forward.geometry.output_dims())
    {
        return matrices.cycles::<E>(planner);
    }
    if prologue.is_some() {
        return None;
    }
    let [_, w, y] = convolution.direction.as_xwy(&a.dims, &b.dims, &contraction.dims);
    let (products, costs) = (y.iter().chain(&w[1..]).map(|&size| size as f64).product::<f64>(), planner.costs());
    let multiplying = |lanes: usize| products / lanes as f64 * costs.fma;
    let staging = [a, b].map(|view| staging_cycles(costs, view)).iter().sum::<f64>();
    let mut work = multiplying(planner.kernels::<E>().lanes()) + staging;
    // A layout that takes more work, in staging or in wider sums, must not seem faster for waking more threads.
    let least = multiplying(planner.kernels::<f32>().lanes()) + (a.distinct() + b.distinct()) as f64 * costs.copying;
    let threads = planner.choose_thread_count(least);

    let mut add = |dims: &[usize], body: &Body, axes: Axes| {
        let [.., cols] = axes.sizes(dims);
        Epilogue { dims, body, axes }.cycles(planner, [STRIP_ROWS, cols]).map(|cycles| work += cycles)
    };
    match &reformulated {
        Reformulated::FilterGradient(_) if contraction.reduces() => return None,
        Reformulated::FilterGradient(gradient) => {
            add(&gradient.geometry.filter_dims(), &gradient.epilogue, direct::filter_axes())?
        }
        Reformulated::Forward(_, unreached) => {
            let can_reduce = || matches!(fastest[..], [(algorithm, [phase])] if algorithm.can_reduce(phase));
            if contraction.reduces() && !(can_reduce() && unreached.is_empty()) {
                return None;
            }
            for (algorithm, phases) in fastest {
                for phase in phases {
                    add(&phase.geometry.output_dims(), &phase.epilogue, algorithm.epilogue_axes(phase))?;
                }
            }
        }
    }
    Some(work / threads as f64)
}

impl FilterGradient {
    fn plan<E: Cell>(&self, planner: &mut Planner) {
        if lanewise::suits::<E>(planner, &self.geometry) {
            lanewise::plan_gradient::<E>(planner, self);
        } else if winograd::suits_gradient::<E>(planner, self) {
            winograd::plan_gradient::<E>(planner, self);
        } else {
            direct::plan_gradient::<E>(planner, self);
        }
    }
}

/// The same code, on other views of its tensors.
fn moved(body: &Body, new: impl Fn(&View) -> View) -> Body {
    let ops = body.ops.iter().map(|op| if let Op::Load(view) = op { Op::Load(new(view)) } else { op.clone() });
    let stores = body.stores.iter().map(|store| Store { view: new(&store.view), ..*store });
    Body { ops: ops.collect(), stores: stores.collect() }
}

/// An epilogue, at pixels that no term reaches.
fn of_zeros(mut body: Body) -> Loop {
    for op in &mut body.ops {
        if let Op::Accumulator(accumulator, _) = *op {
            *op = Op::Constant(accumulator, Scalar::Float(0.0));
        }
    }
    let dims = body.stores[0].view.dims.clone();
    Loop { reduced: vec![false; dims.len()], dims, body }.simplified()
}
