//! The elements of a plan's constants, saved behind its container.
//!
//! Each is a uid, a length and its bytes. Then come the length of the container, an XXH3 checksum of the constants, and a
//! mark. Numbers have 8 bytes and are little-endian. A reader of containers alone passes over all this.

use ferrodnn_graph::{ensure, error};
use xxhash_rust::xxh3::xxh3_64;

use crate::Result;

const MARK: &[u8; 8] = b"FDNNCST1";

/// A uid, and the tensor's bytes.
pub type SavedConstant<'a> = (i64, &'a [u8]);

pub(super) fn append(file: &mut Vec<u8>, constants: &[SavedConstant]) {
    let start = file.len();
    for (uid, bytes) in constants {
        file.extend([&uid.to_le_bytes(), &(bytes.len() as u64).to_le_bytes(), *bytes].into_iter().flatten());
    }
    file.extend([(start as u64).to_le_bytes(), xxh3_64(&file[start..]).to_le_bytes(), *MARK].as_flattened());
}

/// A file without the constants at its end, and those, if it has any.
pub fn split(file: &[u8]) -> Result<(&[u8], Vec<SavedConstant<'_>>)> {
    let Some((body, footer)) = file.strip_suffix(MARK).and_then(<[u8]>::split_last_chunk::<16>) else {
        return Ok((file, Vec::new()));
    };
    let (mut footer, damaged) = (&footer[..], || error!(Invalid, "the saved constants are damaged"));
    let start = number(&mut footer).and_then(|start| body.split_at_checked(start.try_into().ok()?));
    let ((container, mut rest), mut constants) = (start.ok_or_else(damaged)?, Vec::new());
    ensure!(
        number(&mut footer) == Some(xxh3_64(rest)),
        "the saved constants are damaged: their checksum does not match"
    );
    while !rest.is_empty() {
        let (uid, length) = number(&mut rest).zip(number(&mut rest)).ok_or_else(damaged)?;
        constants
            .push((uid as i64, usize::try_from(length).ok().and_then(|it| rest.split_off(..it)).ok_or_else(damaged)?));
    }
    Ok((container, constants))
}

fn number(rest: &mut &[u8]) -> Option<u64> {
    Some(u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?))
}
