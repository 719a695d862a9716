//! Plans one fused program for new sizes with the kernels that are compiled already.
//!
//! Sizes reach a kernel as parameters, but they also steer the planner, and a new choice is a new source. So each
//! procedure is planned freely at a few sizes, and at any other it follows the nearest of those precedents. The result
//! depends on the sizes that were met, and never on timing.

use std::sync::Arc;

use ferrodnn_ir::{CostModel, Declined, Outline, Procedure};

use crate::parallel;
use crate::plan::{Choices, KernelPlan, Plan, Preferences, costs, plan_kernel};
use crate::target::Target;

/// Starting a thread takes about as long as planning a procedure does, and the GPU waits meanwhile.
const PROCEDURES_PER_THREAD: usize = 3;
const MOST_THREADS: usize = 4;

pub(crate) struct Precedents {
    setting: Setting,
    /// By procedure.
    histories: Vec<History>,
}

struct Setting {
    target: Target,
    preferences: Preferences,
}

#[derive(Default)]
struct History {
    examples: Vec<Example>,
    latest: Option<(Arc<Procedure>, Arc<KernelPlan>)>,
}

struct Example {
    /// The logarithm of its elements and operations.
    magnitude: f64,
    step: Arc<KernelPlan>,
}

impl Precedents {
    /// An example at whose sizes some kernel cannot run still sets the precedents of the others.
    pub fn new(outlines: &[Outline], target: Target, preferences: Preferences) -> Self {
        let (setting, mut histories) = (Setting { target, preferences }, Vec::new());
        for outline in outlines {
            histories.resize_with(outline.procedures.len(), History::default);
            for (history, procedure) in histories.iter_mut().zip(&outline.procedures) {
                let _ = setting.magnitude(procedure).and_then(|magnitude| history.add(&setting, procedure, magnitude));
            }
        }
        Self { setting, histories }
    }

    /// What must be compiled before a member is planned.
    pub fn steps(&self) -> impl Iterator<Item = &KernelPlan> {
        self.histories.iter().flat_map(|history| &history.examples).map(|example| &*example.step)
    }

    pub fn plan(&mut self, outline: Outline) -> Result<Plan, Declined> {
        self.histories.resize_with(outline.procedures.len(), History::default);
        let work = Vec::from_iter(self.histories.iter_mut().zip(&outline.procedures));
        let changed = work.iter().filter(|(history, procedure)| history.unchanged(procedure).is_none()).count();
        let steps = parallel::map(work, MOST_THREADS.min(changed / PROCEDURES_PER_THREAD), |(history, procedure)| {
            let step = history.unchanged(procedure).map_or_else(|| history.follow(&self.setting, procedure), Ok)?;
            history.latest = Some((procedure.clone(), step.clone()));
            Ok(step)
        });
        Ok(Plan { steps: steps.into_iter().collect::<Result<_, _>>()?, outline })
    }
}

impl Setting {
    fn plan(&self, procedure: &Procedure, precedent: &Choices) -> Result<Arc<KernelPlan>, Declined> {
        plan_kernel(procedure, self.target, &self.preferences, precedent).map(Arc::new)
    }

    fn magnitude(&self, procedure: &Procedure) -> Result<f64, Declined> {
        let primitive = procedure.primitive();
        let cost = costs(&procedure.program, self.target, &self.preferences).cost(primitive);
        let elements: f64 = primitive.reads().iter().chain(&primitive.writes()).map(|view| view.volume() as f64).sum();
        cost.map(|_| (elements + primitive.flops()).ln()).ok_or_else(|| Declined("it was fused for other sizes".into()))
    }
}

impl History {
    fn unchanged(&self, procedure: &Arc<Procedure>) -> Option<Arc<KernelPlan>> {
        let (known, step) = self.latest.as_ref()?;
        (Arc::ptr_eq(known, procedure) || known == procedure).then(|| step.clone())
    }

    fn follow(&mut self, setting: &Setting, procedure: &Procedure) -> Result<Arc<KernelPlan>, Declined> {
        let magnitude = setting.magnitude(procedure)?;
        let mut nearest = Vec::from_iter(&self.examples);
        nearest.sort_by(|a, b| (a.magnitude - magnitude).abs().total_cmp(&(b.magnitude - magnitude).abs()));
        for example in &nearest {
            let step = setting.plan(procedure, &example.step.choices)?;
            let known = || nearest.iter().flat_map(|example| &example.step.launches);
            if step.launches.iter().all(|launch| known().any(|known| known.source == launch.source)) {
                return Ok(step);
            }
        }
        self.add(setting, procedure, magnitude)
    }

    fn add(&mut self, setting: &Setting, procedure: &Procedure, magnitude: f64) -> Result<Arc<KernelPlan>, Declined> {
        let step = setting.plan(procedure, &Choices::default())?;
        self.examples.push(Example { magnitude, step: step.clone() });
        Ok(step)
    }
}
