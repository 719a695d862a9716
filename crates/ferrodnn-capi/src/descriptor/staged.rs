//! Descriptors that are edited, finalized, and from then on only read.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use ferrodnn::Result;
use ferrodnn_graph::abi::status;
use ferrodnn_graph::{ensure, error};

use super::{Given, Object, Wanted};
use crate::status::lock;

/// A descriptor before it is finalized.
pub trait Draft: Send + 'static {
    /// What finalizing makes of it.
    type Final: Send + Sync;
    /// What messages call it, with its article.
    const NAME: &str;
    /// Whether a second finalize succeeds.
    const FINALIZES_AGAIN: bool = false;

    fn set(&mut self, attribute: i32, given: Given) -> Result<()>;

    /// A failure must leave the draft as it was.
    fn finalize(&mut self) -> Result<Self::Final>;

    fn get(finalized: &Self::Final, attribute: i32, wanted: Wanted) -> Result<()>;

    fn get_early(&self, _attribute: i32, _: Wanted) -> Result<()> {
        Err(error!(Backend(status::NOT_INITIALIZED), "{} must be finalized before it is read", Self::NAME))
    }
}

/// A descriptor at either stage. Reading a finalized one takes no lock.
pub struct Staged<D: Draft> {
    draft: Mutex<D>,
    finalized: OnceLock<Arc<D::Final>>,
}

impl<D: Draft> Staged<D> {
    pub fn editable(draft: D) -> Self {
        Self { draft: Mutex::new(draft), finalized: OnceLock::new() }
    }

    pub fn sharing(finalized: Arc<D::Final>) -> Self
    where
        D: Default,
    {
        Self { draft: Mutex::default(), finalized: finalized.into() }
    }

    pub fn finalized(&self) -> Option<&Arc<D::Final>> {
        self.finalized.get()
    }

    pub fn draft(&self) -> Result<MutexGuard<'_, D>> {
        let draft = lock(&self.draft);
        ensure!(self.finalized().is_none(), Backend(status::NOT_INITIALIZED), "{} is already finalized", D::NAME);
        Ok(draft)
    }
}

impl<D: Draft> Object for Staged<D> {
    fn set(&self, attribute: i32, given: Given) -> Result<()> {
        self.draft()?.set(attribute, given)
    }

    fn finalize(&self) -> Result<()> {
        let mut draft = lock(&self.draft);
        if self.finalized().is_some() {
            ensure!(D::FINALIZES_AGAIN, "{} is already finalized", D::NAME);
            return Ok(());
        }
        let finalized = draft.finalize()?;
        self.finalized.get_or_init(|| Arc::new(finalized));
        Ok(())
    }

    fn get(&self, attribute: i32, wanted: Wanted) -> Result<()> {
        match self.finalized() {
            Some(finalized) => D::get(finalized, attribute, wanted),
            None => lock(&self.draft).get_early(attribute, wanted),
        }
    }
}
