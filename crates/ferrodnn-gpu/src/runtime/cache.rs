//! Compiled kernels on disk.
//!
//! An entry is a checksum and a binary, in a file named after the hash of the source and the architecture, and after the
//! compiler. It appears by an atomic rename, so processes need no lock, and one that fails its checksum counts as missing.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use sha2::{Digest, Sha256};

use super::library::variable;

const EXTENSION: &str = "kernel";
const DEFAULT_LIMIT_BYTES: u64 = 256 << 20;

pub(crate) struct Cache {
    directory: PathBuf,
    limit_bytes: u64,
}

impl Cache {
    /// The cache under `FERRODNN_CACHE_DIR`, or else under the user's cache directory if there is one.
    pub fn from_environment() -> Option<Self> {
        let user_cache = || variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let root = variable("FERRODNN_CACHE_DIR").or_else(|| Some(user_cache()?.join("ferrodnn")))?;
        Some(Self { directory: root.join("kernels"), limit_bytes: DEFAULT_LIMIT_BYTES })
    }

    /// The binary stored under `key`, or else the result of `compile`, which is stored for the next time.
    pub fn get_or_insert<E>(&self, key: &str, compile: impl FnOnce() -> Result<Vec<u8>, E>) -> Result<Vec<u8>, E> {
        let path = self.directory.join(format!("{key}.{EXTENSION}"));
        if let Ok(entry) = fs::read(&path) {
            match entry.split_at_checked(Sha256::output_size()) {
                Some((checksum, binary)) if checksum == &Sha256::digest(binary)[..] => {
                    // The time orders eviction. A read-only cache works without it.
                    let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
                    return Ok(binary.to_vec());
                }
                _ => tracing::warn!("the cached kernel {} is damaged; compiling it again", path.display()),
            }
        }
        let binary = compile()?;
        if let Err(error) = self.insert(path, &binary) {
            tracing::warn!("cannot cache a kernel in {}: {error}", self.directory.display());
        }
        Ok(binary)
    }

    fn insert(&self, path: PathBuf, binary: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.directory)?;
        // With the entries' extension, a file that a killed process leaves behind is evicted like them.
        let mut file = tempfile::Builder::new().suffix(&format!(".{EXTENSION}")).tempfile_in(&self.directory)?;
        file.write_all(&Sha256::digest(binary))?;
        file.write_all(binary)?;
        file.persist(path)?;
        self.evict()
    }

    /// Removes the entries used longest ago until the rest fit the limit.
    fn evict(&self) -> io::Result<()> {
        let mut entries: Vec<_> = fs::read_dir(&self.directory)?
            .filter_map(|entry| {
                let path = entry.ok()?.path();
                let metadata = path.metadata().ok().filter(|_| path.extension() == Some(EXTENSION.as_ref()))?;
                Some((metadata.modified().ok()?, metadata.len(), path))
            })
            .collect();
        entries.sort();
        let mut kept_bytes = 0;
        for (_, bytes, path) in entries.into_iter().rev() {
            kept_bytes += bytes;
            if kept_bytes > self.limit_bytes {
                // Another process may have got there first.
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn cache(directory: &tempfile::TempDir, limit_bytes: u64) -> Cache {
        Cache { directory: directory.path().join("kernels"), limit_bytes }
    }

    fn insert(cache: &Cache, key: &str, binary: &[u8]) -> Vec<u8> {
        cache.get_or_insert(key, || Ok::<_, ()>(binary.to_vec())).unwrap()
    }

    fn get(cache: &Cache, key: &str) -> Option<Vec<u8>> {
        cache.get_or_insert(key, || Err(())).ok()
    }

    fn files(cache: &Cache) -> Vec<PathBuf> {
        fs::read_dir(&cache.directory).unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    #[test]
    fn a_damaged_entry_is_compiled_again() {
        let directory = tempfile::tempdir().unwrap();
        let cache = cache(&directory, 1000);
        insert(&cache, "a", b"first");
        assert_eq!(insert(&cache, "a", b"second"), b"first");
        let path = &files(&cache)[0];
        let whole = fs::read(path).unwrap();
        for damaged in [&whole[..0], &whole[..20], &whole[..whole.len() - 1], &[&whole[..], b"x"].concat()] {
            fs::write(path, damaged).unwrap();
            assert_eq!(get(&cache, "a"), None);
            insert(&cache, "a", b"first");
            assert_eq!(get(&cache, "a").unwrap(), b"first");
        }
    }

    #[test]
    fn the_entry_used_longest_ago_is_evicted() {
        let directory = tempfile::tempdir().unwrap();
        let cache = cache(&directory, 300);
        insert(&cache, "old", &[1; 100]);
        insert(&cache, "used", &[2; 100]);
        for path in files(&cache) {
            File::open(path).unwrap().set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
        }
        get(&cache, "used");
        insert(&cache, "new", &[3; 100]);
        assert_eq!(["old", "used", "new"].map(|key| get(&cache, key).is_some()), [false, true, true]);
    }

    #[test]
    fn concurrent_writers_and_evictions_never_yield_a_wrong_binary() {
        let directory = tempfile::tempdir().unwrap();
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let cache = cache(&directory, 3000);
                    for key in (0..200).map(|round| round % 7) {
                        assert_eq!(insert(&cache, &key.to_string(), &[key; 900]), [key; 900]);
                    }
                });
            }
        });
    }

    #[test]
    #[cfg(unix)]
    fn a_writer_that_is_killed_loses_nothing() {
        const WRITER: &str = "FERRODNN_TEST_WRITER_DIR";
        let large = [2; 10_000];
        if let Some(directory) = variable(WRITER) {
            insert(&Cache { directory, limit_bytes: u64::MAX }, "large", &large);
            return;
        }
        let directory = tempfile::tempdir().unwrap();
        let cache = cache(&directory, u64::MAX);
        insert(&cache, "kept", b"binary");
        // This test runs again as the writer, and passing the limit on file size ends that with a signal.
        let writer = std::process::Command::new("sh")
            .args(["-c", "ulimit -f 1; exec \"$0\" a_writer_that_is_killed"])
            .arg(std::env::current_exe().unwrap())
            .env(WRITER, &cache.directory)
            .current_dir(&directory)
            .output();
        assert_eq!((writer.unwrap().status.code(), files(&cache).len()), (None, 2));
        assert_eq!((get(&cache, "kept").unwrap(), get(&cache, "large")), (b"binary".to_vec(), None));
        insert(&cache, "large", &large);
        assert_eq!(get(&cache, "large").unwrap(), large);
    }

    #[test]
    fn an_unwritable_cache_still_compiles() {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("kernels"), "not a directory").unwrap();
        assert_eq!(insert(&cache(&directory, 1000), "a", b"binary"), b"binary");
    }
}
