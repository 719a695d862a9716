//! What tells constants apart.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

/// A hash of a tensor's bytes, under which plans share what they have made of it. It means nothing to other processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub u128);

impl Digest {
    /// Reads all the bytes.
    pub fn of(bytes: &[u8]) -> Self {
        // With a seed that nobody knows, a file of weights cannot be made to collide with another.
        static SEED: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(0));
        Self(xxhash_rust::xxh3::xxh3_128_with_seed(bytes, *SEED))
    }
}
