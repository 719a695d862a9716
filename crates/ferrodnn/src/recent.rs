//! A small cache.

use std::collections::VecDeque;

use crate::Result;

/// The entries that were used last, with the latest first.
pub(crate) struct Recent<T, const MOST: usize>(VecDeque<T>);

impl<T, const MOST: usize> Default for Recent<T, MOST> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T, const MOST: usize> Recent<T, MOST> {
    pub fn find_or_make(&mut self, is_wanted: impl Fn(&T) -> bool, make: impl FnOnce() -> Result<T>) -> Result<&T> {
        let known = self.0.iter().position(is_wanted).and_then(|at| self.0.remove(at));
        let entry = known.map_or_else(make, Ok)?;
        self.0.truncate(MOST - 1);
        self.0.push_front(entry);
        Ok(&self.0[0])
    }
}
