//! A plan that takes smaller shapes at execution.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use ferrodnn_graph::ensure;

use super::{Compiled, Compiler};
use crate::engine::{Addresses, Alternatives, Runner};
use crate::{Kernel, Launch, Result, ShapeOverride, TensorId};

/// Compiles the graph again for each new set of shapes, and keeps those that were used last.
pub(super) struct Resizable {
    /// With the plan's workspace as its limit.
    compiler: Compiler,
    largest: Compiled,
    workspace_size: usize,
    /// The latest first.
    recent: Mutex<VecDeque<(Vec<ShapeOverride>, Arc<Compiled>)>>,
}

impl Resizable {
    const MOST_RECENT: usize = 64;
    /// A smaller problem may be split or packed where the largest was not, so the plan asks for room to spare.
    const SPARE_WORKSPACE: usize = 16 << 20;

    pub fn new(mut compiler: Compiler, largest: Compiled) -> Self {
        let needed = largest.workspace_size();
        let wanted = needed.saturating_add(needed / 2).saturating_add(Self::SPARE_WORKSPACE);
        let workspace_size = wanted.min(compiler.options.workspace_limit().unwrap_or(wanted)).max(needed);
        compiler.options.workspace_limit = Some(workspace_size);
        Self { compiler, largest, workspace_size, recent: Mutex::default() }
    }

    fn for_shapes(&self, overrides: &[ShapeOverride]) -> Result<Arc<Compiled>> {
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        let known = recent.iter().position(|(shapes, _)| shapes == overrides).and_then(|at| recent.remove(at));
        let (shapes, compiled) = match known {
            Some(entry) => entry,
            None => (overrides.to_vec(), Arc::new(self.compile(overrides)?)),
        };
        recent.truncate(Self::MOST_RECENT - 1);
        recent.push_front((shapes, compiled.clone()));
        Ok(compiled)
    }

    fn compile(&self, overrides: &[ShapeOverride]) -> Result<Compiled> {
        let (compiled, limit) =
            (self.compiler.compile(&self.largest.graph.resized(overrides)?, &[])?, self.workspace_size);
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
