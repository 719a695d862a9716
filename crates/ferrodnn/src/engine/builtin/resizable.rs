//! A plan that takes smaller shapes at execution.

use std::sync::{Arc, Mutex, PoisonError};

use ferrodnn_graph::ensure;

use super::sized::AllSizes;
use super::{Compiled, Compiler};
use crate::engine::{Addresses, Alternatives, Runner};
use crate::recent::Recent;
use crate::{Graph, Kernel, Launch, Result, ShapeOverride, TensorId};

/// Turns each new set of shapes into named sizes, and keeps the plans that were used last.
pub(super) struct Resizable {
    /// With the plan's workspace as its limit.
    compiler: Compiler,
    largest: Compiled,
    workspace_size: usize,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    shapes: Recent<(Vec<ShapeOverride>, Arc<Compiled>), 64>,
    families: Families,
}

/// One for each way in which shapes have differed from the graph's.
type Families = Recent<(Graph, AllSizes), 16>;

impl Resizable {
    /// A smaller problem may be split or packed where the largest was not, so the plan asks for room to spare.
    const SPARE_WORKSPACE: usize = 16 << 20;

    pub fn new(mut compiler: Compiler, largest: Compiled) -> Self {
        let needed = largest.workspace_size();
        let wanted = needed.saturating_add(needed / 2).saturating_add(Self::SPARE_WORKSPACE);
        let workspace_size = wanted.min(compiler.options.workspace_limit().unwrap_or(wanted)).max(needed);
        Arc::make_mut(&mut compiler.options).workspace_limit = Some(workspace_size);
        Self { compiler, largest, workspace_size, known: Mutex::default() }
    }

    fn for_shapes(&self, overrides: &[ShapeOverride]) -> Result<Arc<Compiled>> {
        let Known { shapes, families } = &mut *self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let make = || Ok((overrides.to_vec(), self.compile(overrides, families)?));
        Ok(shapes.find_or_make(|(shapes, _)| shapes == overrides, make)?.1.clone())
    }

    fn compile(&self, overrides: &[ShapeOverride], families: &mut Families) -> Result<Arc<Compiled>> {
        let graph = self.largest.graph.generalized(overrides)?;
        let sizes = Vec::from_iter(graph.sizes().into_iter().map(|(_, size)| size));
        let make = || {
            let first = self.compiler.compile(&graph.validate()?, &[])?;
            Ok((graph.clone(), AllSizes::new(self.compiler.clone(), first)))
        };
        let (_, family) = families.find_or_make(|(source, _)| source.varies_like(&graph), make)?;
        let (compiled, limit) = (family.compile(&sizes)?, self.workspace_size);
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
