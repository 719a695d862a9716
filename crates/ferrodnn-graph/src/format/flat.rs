//! FlatBuffers tables whose slots are known only at run time.

use flatbuffers::{
    Follow, ForwardsUOffset, InvalidFlatbuffer, Table, VOffsetT, Vector, Verifiable, Verifier, VerifierOptions,
};

use crate::{Error, Result, ensure, error, limits};

/// The vtable entry of a slot.
pub const fn entry(slot: u16) -> VOffsetT {
    4 + 2 * slot
}

/// Where a table or a struct starts. Nothing is known about what is there.
#[derive(Clone, Copy)]
pub struct Position(usize);

impl Follow<'_> for Position {
    type Inner = Self;

    unsafe fn follow(_: &[u8], position: usize) -> Self {
        Self(position)
    }
}

impl Verifiable for Position {
    fn run_verifier(_: &mut Verifier, _: usize) -> Result<(), InvalidFlatbuffer> {
        Ok(())
    }
}

/// Reads untrusted bytes, and verifies each field before it looks at it.
pub struct Reader<'o, 'b> {
    bytes: &'b [u8],
    verifier: Verifier<'o, 'b>,
    /// The elements of all the strings and vectors so far.
    elements: usize,
}

impl<'b> Reader<'_, 'b> {
    /// Calls `read` with the root table.
    pub fn root<T>(bytes: &'b [u8], read: impl FnOnce(&mut Reader<'_, 'b>, Position) -> Result<T>) -> Result<T> {
        // Offsets may share their target, so a small file could stand for a huge graph. The factor leaves room for
        // the vtables, which count once for every field that is read.
        let max_apparent_size = bytes.len().saturating_mul(256).min(1 << 30);
        let options = VerifierOptions { max_tables: usize::MAX, max_apparent_size, ..Default::default() };
        let mut reader = Reader { bytes, verifier: Verifier::new(&options, bytes), elements: 0 };
        let root = reader.verifier.get_uoffset(0).map_err(damaged)?;
        read(&mut reader, Position(root as usize))
    }

    /// A scalar, or whatever else `T` describes.
    pub fn field<T: Verifiable + Follow<'b> + 'b>(&mut self, table: Position, slot: u16) -> Result<Option<T::Inner>> {
        let visit = self.verifier.visit_table(table.0).and_then(|table| table.visit_field::<T>("", entry(slot), false));
        visit.map_err(damaged)?.finish();
        // SAFETY: the verifier has just checked the table, and that this slot is absent or holds a `T`.
        Ok(unsafe { Table::new(self.bytes, table.0).get::<T>(entry(slot), None) })
    }

    /// A string; empty if absent.
    pub fn text(&mut self, table: Position, slot: u16) -> Result<String> {
        self.bytes(table, slot)?;
        Ok(self.field::<ForwardsUOffset<&str>>(table, slot)?.unwrap_or_default().to_owned())
    }

    /// A vector of bytes; empty if absent.
    pub fn bytes(&mut self, table: Position, slot: u16) -> Result<&'b [u8]> {
        let bytes = self.field::<ForwardsUOffset<Vector<u8>>>(table, slot)?.map_or(&[][..], |vector| vector.bytes());
        self.elements += bytes.len();
        let most = self.bytes.len().max(limits::FILE_BYTES / 4);
        ensure!(self.elements <= most, "its shared parts stand for more than the limit of {most} elements");
        Ok(bytes)
    }

    /// The number of a vector's elements.
    pub fn len(&mut self, table: Position, slot: u16) -> Result<usize> {
        Ok(self.field::<ForwardsUOffset<Vector<u8>>>(table, slot)?.map_or(0, |vector| vector.len()))
    }

    /// A vector; empty if absent.
    pub fn list<T: Follow<'b> + 'b>(&mut self, table: Position, slot: u16) -> Result<Vec<T::Inner>>
    where
        Vector<'b, T>: Verifiable,
    {
        // Some writers do not align an empty vector for its elements, which the verifier would refuse.
        if self.bytes(table, slot)?.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.field::<ForwardsUOffset<Vector<T>>>(table, slot)?.into_iter().flatten().collect())
    }

    /// The bytes of a struct.
    pub fn structure(&self, start: Position, length: usize) -> Result<&'b [u8]> {
        let bytes = self.bytes.get(start.0..).and_then(|rest| rest.get(..length));
        bytes.ok_or_else(|| error!(Invalid, "a struct lies outside the buffer"))
    }
}

fn damaged(cause: InvalidFlatbuffer) -> Error {
    error!(Invalid, "{}", cause.to_string().lines().next().unwrap_or_default())
}
