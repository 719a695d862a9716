//! Workspaces for callers that bring none.

use std::sync::{Mutex, PoisonError};

use crate::{Buffer, Plan, Result};

/// The workspaces that no run is using. There are as many as there have been runs at once.
#[derive(Default)]
pub struct Workspaces(Mutex<Vec<Buffer>>);

impl Workspaces {
    /// The work that `run` starts must have ended when it returns.
    pub fn lend<T>(&self, plan: &Plan, run: impl FnOnce(&mut Buffer) -> Result<T>) -> Result<T> {
        let idle = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let spare = idle().pop().filter(|spare| spare.len() >= plan.workspace_size());
        let mut workspace = spare.map_or_else(|| plan.workspace(), Ok)?;
        let outcome = run(&mut workspace);
        idle().push(workspace);
        outcome
    }
}
