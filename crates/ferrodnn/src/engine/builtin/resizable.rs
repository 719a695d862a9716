//! A plan that takes smaller shapes at execution.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use ferrodnn_graph::ensure;

use super::sized::AllSizes;
use super::{Compiled, Compiler};
use crate::engine::{Addresses, Alternatives, Runner};
use crate::{Graph, Kernel, Launch, Result, ShapeOverride, TensorId};

/// Turns each new set of shapes into named sizes, and keeps the plans that were used last.
pub(super) struct Resizable {
    /// With the plan's workspace as its limit.
    compiler: Compiler,
    largest: Compiled,
    workspace_size: usize,
    recent: Mutex<Recent>,
}

/// Each with the latest first.
#[derive(Default)]
struct Recent {
    shapes: VecDeque<(Vec<ShapeOverride>, Arc<Compiled>)>,
    /// One for each way in which shapes have differed from the graph's.
    families: VecDeque<(Graph, AllSizes)>,
}

impl Resizable {
    const MOST_SHAPES: usize = 64;
    const MOST_FAMILIES: usize = 16;
    /// A smaller problem may be split or packed where the largest was not, so the plan asks for room to spare.
    const SPARE_WORKSPACE: usize = 16 << 20;

    pub fn new(mut compiler: Compiler, largest: Compiled) -> Self {
        let needed = largest.workspace_size();
        let wanted = needed.saturating_add(needed / 2).saturating_add(Self::SPARE_WORKSPACE);
        let workspace_size = wanted.min(compiler.options.workspace_limit().unwrap_or(wanted)).max(needed);
        Arc::make_mut(&mut compiler.options).workspace_limit = Some(workspace_size);
        Self { compiler, largest, workspace_size, recent: Mutex::default() }
    }

    fn for_shapes(&self, overrides: &[ShapeOverride]) -> Result<Arc<Compiled>> {
        let Recent { shapes, families } = &mut *self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        let known = shapes.iter().position(|(shapes, _)| shapes == overrides).and_then(|at| shapes.remove(at));
        let entry = match known {
            Some(entry) => entry,
            None => (overrides.to_vec(), self.compile(overrides, families)?),
        };
        shapes.truncate(Self::MOST_SHAPES - 1);
        shapes.push_front(entry);
        Ok(shapes[0].1.clone())
    }

    fn compile(
        &self,
        overrides: &[ShapeOverride],
        families: &mut VecDeque<(Graph, AllSizes)>,
    ) -> Result<Arc<Compiled>> {
        let graph = self.largest.graph.generalized(overrides)?;
        let known = families.iter().position(|(source, _)| source.varies_like(&graph));
        let sizes = Vec::from_iter(graph.sizes().into_iter().map(|(_, size)| size));
        let family = match known.and_then(|at| families.remove(at)) {
            Some(family) => family,
            None => {
                let first = self.compiler.compile(&graph.validate()?, &[])?;
                (graph, AllSizes::new(self.compiler.clone(), first))
            }
        };
        families.truncate(Self::MOST_FAMILIES - 1);
        families.push_front(family);
        let (compiled, limit) = (families[0].1.compile(&sizes)?, self.workspace_size);
        let needed = compiled.workspace_size();
        ensure!(
            needed <= limit,
            Unsupported,
            "these shapes need {needed} bytes of workspace, and the plan has {limit}"
        );
        Ok(compiled)
    }
}

impl Runner for Resizable {
    fn workspace_size(&self) -> usize {
        self.workspace_size
    }

    unsafe fn run(&self, addresses: Addresses, launch: &Launch) -> Result<()> {
        let resized = if launch.overrides.is_empty() { None } else { Some(self.for_shapes(launch.overrides)?) };
        // SAFETY: this was compiled for the shapes that the caller vouches for, and needs no more than our workspace.
        unsafe { resized.as_deref().unwrap_or(&self.largest).run(addresses, launch) }
    }

    fn save(&self) -> Result<Vec<u8>> {
        self.largest.save()
    }

    fn kernels(&self) -> Vec<Kernel> {
        self.largest.kernels()
    }

    fn ir(&self) -> &str {
        self.largest.ir()
    }

    fn in_place_pairs(&self) -> Vec<(TensorId, TensorId)> {
        self.largest.in_place_pairs()
    }

    fn alternatives(&self) -> Alternatives {
        self.largest.alternatives()
    }
}
