//! Compiled kernels: what names them, and how they travel in a saved plan.

use std::fmt;
use std::sync::LazyLock;

use sha2::{Digest, Sha256};

use crate::kernel::{Source, TEMPLATES};
use crate::target::Target;

const HASH_BYTES: usize = 32;

/// A hash of a kernel's source, the templates and the architecture. Any compiler's binary of those will do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key([u8; HASH_BYTES]);

impl Key {
    pub fn new(source: &Source, card: &Target) -> Self {
        static OF_TEMPLATES: LazyLock<Sha256> =
            LazyLock::new(|| TEMPLATES.iter().fold(Sha256::new(), |hash, (_, text)| hash.chain_update(text)));
        Self(OF_TEMPLATES.clone().chain_update(card.architecture()).chain_update(&source.text).finalize().into())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Binary {
    pub key: Key,
    pub image: Vec<u8>,
}

impl Binary {
    /// A checksum of the rest, then the key, length and image of each binary.
    pub fn save<'a>(binaries: impl IntoIterator<Item = &'a Self>) -> Vec<u8> {
        let entry =
            |binary: &Self| [&binary.key.0[..], &(binary.image.len() as u64).to_le_bytes(), &binary.image].concat();
        let entries: Vec<u8> = binaries.into_iter().flat_map(entry).collect();
        [&Sha256::digest(&entries)[..], &entries].concat()
    }

    /// Nothing, if the bytes are damaged or not ours.
    pub fn restore(saved: &[u8]) -> Vec<Self> {
        let intact =
            saved.split_at_checked(HASH_BYTES).filter(|(checksum, rest)| **checksum == Sha256::digest(rest)[..]);
        let mut entries = intact.map_or(&[][..], |(_, entries)| entries);
        let next = || {
            let (key, rest) = entries.split_first_chunk()?;
            let (len, rest) = rest.split_first_chunk()?;
            let (image, rest) = rest.split_at_checked(u64::from_le_bytes(*len).try_into().ok()?)?;
            entries = rest;
            Some(Self { key: Key(*key), image: image.to_vec() })
        };
        std::iter::from_fn(next).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn saved_binaries_come_back_whole_or_not_at_all() {
        let binaries = [1, 2].map(|n| Binary { key: Key([n; HASH_BYTES]), image: vec![n; 5 * usize::from(n)] });
        let saved = Binary::save(&binaries);
        assert_eq!(Binary::restore(&saved), binaries);
        for at in 0..saved.len() {
            let mut damaged = saved.clone();
            damaged[at] ^= 1;
            assert_eq!(Binary::restore(&damaged), []);
            assert_eq!(Binary::restore(&saved[..at]), []);
        }
    }
}
