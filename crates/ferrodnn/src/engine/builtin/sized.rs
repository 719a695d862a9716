//! A plan for a graph with named sizes.

use std::sync::{Arc, Mutex, PoisonError};

use ferrodnn_ir::BufferId;

use super::fit::{Fit, Subject};
use super::{Compiled, Compiler};
use crate::engine::{Addresses, Alternatives, Runner};
use crate::{Kernel, Launch, Layout, Result, TensorId, ValidGraph};

/// A fit costs a few dozen lowerings, so a graph whose sizes keep defying it is given up on, at the latest after
/// two that fail.
const MOST_FITS: usize = 6;

/// The graph at one value of each size.
pub(super) struct WithSizes {
    compiled: Arc<Compiled>,
    shared: Arc<AllSizes>,
}

/// What the plans for all sizes have in common.
pub(super) struct AllSizes {
    compiler: Compiler,
    /// At the typical sizes. It also keeps the packed weights alive.
    first: Arc<Compiled>,
    /// Those of the operands, which are the same at any sizes.
    buffers: Vec<BufferId>,
    fitting: Mutex<Fitting>,
}

struct Fitting {
    /// The typical sizes, and those for which a fit was made.
    history: Vec<Vec<i64>>,
    fit: Option<Fit>,
    fits_left: usize,
}

impl WithSizes {
    pub fn new(compiler: Compiler, compiled: Compiled) -> Self {
        let shared = Arc::new(AllSizes::new(compiler, compiled));
        Self { compiled: shared.first.clone(), shared }
    }
}

impl AllSizes {
    pub fn new(compiler: Compiler, first: Compiled) -> Self {
        let fitting = Fitting { history: vec![first.graph.typical_sizes()], fit: None, fits_left: MOST_FITS };
        Self { compiler, buffers: first.buffers(), first: Arc::new(first), fitting: Mutex::new(fitting) }
    }

    pub fn compile(&self, sizes: &[i64]) -> Result<Arc<Compiled>> {
        let mut fitting = self.fitting.lock().unwrap_or_else(PoisonError::into_inner);
        let Fitting { history, fit, fits_left } = &mut *fitting;
        if history[0] == sizes {
            return Ok(self.first.clone());
        }
        let graph: &ValidGraph = &self.first.graph;
        let (compiler, source) = (&self.compiler, graph.source().expect("the graph has named sizes"));
        if let Some(backend) = compiler.device.backend() {
            let options = &compiler.device_options(graph, &self.buffers)?;
            let subject = Subject { compiler, backend, graph, source, options };
            if !fit.as_ref().is_some_and(|fit| fit.has_variables_for(sizes)) && *fits_left > 0 {
                source.validate_at(sizes)?;
                history.push(sizes.to_vec());
                match Fit::new(subject, history) {
                    Some(new) => *fit = Some(new),
                    None => *fits_left = (*fits_left).min(2),
                }
                *fits_left -= 1;
            }
            if let Some(compiled) = fit.as_mut().and_then(|fit| fit.compile(subject, sizes)) {
                return Ok(Arc::new(compiled));
            }
        }
        tracing::debug!("the graph is lowered and fused again for the sizes {sizes:?}");
        compiler.compile(&source.validate_at(sizes)?, &[]).map(Arc::new)
    }
}

impl Runner for WithSizes {
    fn workspace_size(&self) -> usize {
        self.compiled.workspace_size()
    }

    unsafe fn run(&self, addresses: Addresses, launch: &Launch) -> Result<()> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.compiled.run(addresses, launch) }
    }

    fn save(&self) -> Result<Vec<u8>> {
        let advice = "which hipDNN's formats cannot hold: build what with_sizes gives";
        Err(ferrodnn_graph::error!(Unsupported, "the plan has named sizes, {advice}"))
    }

    fn kernels(&self) -> Vec<Kernel> {
        self.compiled.kernels()
    }

    fn ir(&self) -> &str {
        self.compiled.ir()
    }

    fn in_place_pairs(&self) -> Vec<(TensorId, TensorId)> {
        self.shared.first.in_place_pairs()
    }

    fn resized(&self, sizes: &[i64]) -> Result<Box<dyn Runner>> {
        Ok(Box::new(Self { compiled: self.shared.compile(sizes)?, shared: self.shared.clone() }))
    }

    fn layout(&self, uid: i64) -> Option<&Layout> {
        self.compiled.layout(uid)
    }

    fn alternatives(&self) -> Alternatives {
        self.compiled.alternatives()
    }
}
