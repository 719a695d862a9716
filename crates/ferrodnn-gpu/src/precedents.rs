//! Plans one fused program for new sizes with the kernels that are compiled already.
//!
//! Sizes reach a kernel as parameters, but they also steer the planner, and a new choice is a new source. So each
//! procedure is planned freely at a few sizes, and at any other it follows the nearest of those precedents. The result
//! depends on the sizes that were met, and never on timing.

use std::sync::Arc;

use ferrodnn_ir::{CostModel, Declined, Outline, Procedure};

use crate::plan::{Choices, KernelPlan, Plan, Preferences, costs, plan_kernel};
use crate::target::Target;

pub(crate) struct Precedents {
    target: Target,
    preferences: Preferences,
    /// By procedure.
    examples: Vec<Vec<Example>>,
    latest: Vec<(Arc<Procedure>, Arc<KernelPlan>)>,
}

struct Example {
    /// The logarithm of its elements and operations.
    magnitude: f64,
    step: Arc<KernelPlan>,
}

impl Precedents {
    /// An example at whose sizes some kernel cannot run still sets the precedents of the others.
    pub fn new(outlines: &[Outline], target: Target, preferences: Preferences) -> Self {
        let mut own = Self { target, preferences, examples: Vec::new(), latest: Vec::new() };
        for (number, procedure) in outlines.iter().flat_map(|outline| outline.procedures.iter().enumerate()) {
            own.examples.resize_with(own.examples.len().max(number + 1), Vec::new);
            let _ = own.magnitude(procedure).and_then(|magnitude| own.add(number, procedure, magnitude));
        }
        own
    }

    /// What must be compiled before a member is planned.
    pub fn steps(&self) -> impl Iterator<Item = &KernelPlan> {
        self.examples.iter().flatten().map(|example| &*example.step)
    }

    pub fn plan(&mut self, outline: Outline) -> Result<Plan, Declined> {
        let mut steps = Vec::new();
        for (number, procedure) in outline.procedures.iter().enumerate() {
            steps.push(match self.latest.get(number) {
                Some((known, step)) if Arc::ptr_eq(known, procedure) || known == procedure => step.clone(),
                _ => self.follow(number, procedure)?,
            });
        }
        self.latest = outline.procedures.iter().cloned().zip(steps.iter().cloned()).collect();
        Ok(Plan { outline, steps })
    }

    fn follow(&mut self, number: usize, procedure: &Procedure) -> Result<Arc<KernelPlan>, Declined> {
        let magnitude = self.magnitude(procedure)?;
        let mut nearest = Vec::from_iter(&self.examples[number]);
        nearest.sort_by(|a, b| (a.magnitude - magnitude).abs().total_cmp(&(b.magnitude - magnitude).abs()));
        for example in &nearest {
            let step = plan_kernel(procedure, self.target, &self.preferences, &example.step.choices)?;
            let known = || nearest.iter().flat_map(|example| &example.step.launches);
            if step.launches.iter().all(|launch| known().any(|known| known.source == launch.source)) {
                return Ok(Arc::new(step));
            }
        }
        self.add(number, procedure, magnitude)
    }

    fn magnitude(&self, procedure: &Procedure) -> Result<f64, Declined> {
        let primitive = procedure.primitive();
        let cost = costs(&procedure.program, self.target, &self.preferences).cost(primitive);
        let elements: f64 = primitive.reads().iter().chain(&primitive.writes()).map(|view| view.volume() as f64).sum();
        cost.map(|_| (elements + primitive.flops()).ln()).ok_or_else(|| Declined("it was fused for other sizes".into()))
    }

    fn add(&mut self, number: usize, procedure: &Procedure, magnitude: f64) -> Result<Arc<KernelPlan>, Declined> {
        let step = Arc::new(plan_kernel(procedure, self.target, &self.preferences, &Choices::default())?);
        self.examples[number].push(Example { magnitude, step: step.clone() });
        Ok(step)
    }
}
