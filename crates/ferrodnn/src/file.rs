//! Writing files so that nothing is lost.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

/// Replaces a file in one step, so that a crash leaves the old contents or the new.
pub fn write_atomically(path: &Path, contents: &[u8]) -> io::Result<()> {
    // A link is followed, and a device or a pipe is written to and not replaced.
    let (path, old) = (fs::canonicalize(path).unwrap_or_else(|_| path.to_owned()), fs::metadata(path).ok());
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return fs::write(path, contents);
    }
    let draft = path.with_file_name(format!(".ferrodnn-{}", uuid::Uuid::new_v4()));
    let mut file = File::create_new(&draft)?;
    (old.map_or(Ok(()), |old| file.set_permissions(old.permissions())))
        .and_then(|()| file.write_all(contents))
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::rename(&draft, path))
        .inspect_err(|_| _ = fs::remove_file(&draft))
}
