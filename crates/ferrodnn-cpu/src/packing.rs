//! Packed constants. A process has one copy of each, whichever plans use it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use ferrodnn_ir::{BufferId, Digest};

use crate::scratch::Aligned;

/// An array that a step computes from constants alone.
pub(crate) struct Packing {
    /// The constants, as the step numbers them.
    pub sources: Vec<BufferId>,
    /// All else that the array depends on. It is only ever compared whole.
    pub recipe: Arc<str>,
    pub bytes: usize,
}

type Arrays = BTreeMap<(Vec<Digest>, Arc<str>), Weak<Aligned>>;

/// Every array that some plan holds.
pub(crate) struct Store(MutexGuard<'static, Arrays>);

impl Store {
    /// Others wait until it is dropped, and so never see an array before it is filled.
    pub fn open() -> Self {
        static ARRAYS: Mutex<Arrays> = Mutex::new(Arrays::new());
        Self(ARRAYS.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// The array, and whether it is new, and so has yet to be filled.
    pub fn find_or_add(&mut self, packing: &Packing, digest: impl Fn(BufferId) -> Digest) -> (Arc<Aligned>, bool) {
        let key = (packing.sources.iter().copied().map(digest).collect(), packing.recipe.clone());
        if let Some(known) = self.0.get(&key).and_then(Weak::upgrade) {
            return (known, false);
        }
        if self.0.len().is_power_of_two() {
            self.0.retain(|_, array| array.strong_count() > 0);
        }
        let new = Arc::new(Aligned::new(packing.bytes));
        self.0.insert(key, Arc::downgrade(&new));
        (new, true)
    }
}
