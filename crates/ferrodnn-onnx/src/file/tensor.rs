//! The many ways in which a file holds a tensor's elements.

use std::mem::take;

use bytes::Bytes;
use ferrodnn_graph::{Result, ensure, limits};

use super::external::Folder;
use super::proto::TensorProto;
use crate::ElementType;

impl TensorProto {
    /// Leaves the elements in `raw_data`, in the type that carries them. One of a type that we lack is left as it is, to
    /// be refused with all else that is not supported.
    pub(super) fn load(&mut self, folder: &mut Folder) -> Result<()> {
        let Ok(element_type) = ElementType::from_code(self.data_type.into()) else { return Ok(()) };
        let volume = self.dims.iter().fold(1_i64, |volume, &size| volume.saturating_mul(size));
        ensure!(self.dims.len() <= limits::RANK, "it has rank {}; the limit is {}", self.dims.len(), limits::RANK);
        ensure!(self.dims.iter().all(|&size| size >= 0), "its dims {:?} must not be negative", self.dims);
        ensure!(volume <= limits::ELEMENTS, "its dims {:?} give more than 2^48 elements", self.dims);
        let (volume, bits) = (volume as usize, element_type.bits());
        let length = (volume * bits).div_ceil(8);
        let bytes = match self.is_external {
            true => folder.read(&self.external_data, length)?,
            false if self.raw_data.is_empty() => self.listed_bytes(element_type).into(),
            false => take(&mut self.raw_data),
        };
        ensure!(
            bytes.len() == length,
            "it has {} bytes, but dims {:?} of {element_type} need {length}",
            bytes.len(),
            self.dims
        );
        self.raw_data = match bits {
            _ if element_type.is_native() => bytes,
            8.. => element_type.to_carrier(&bytes).into(),
            _ => unpacked(&bytes, element_type, volume),
        };
        Ok(())
    }

    /// The elements that are in a list of numbers, as `raw_data` would hold them.
    fn listed_bytes(&mut self, element_type: ElementType) -> Vec<u8> {
        let low_bytes = |code: u64| code.to_le_bytes().into_iter().take(element_type.size());
        match element_type {
            ElementType::Float => take(&mut self.float_data).into_iter().flat_map(f32::to_le_bytes).collect(),
            ElementType::Double => take(&mut self.double_data).into_iter().flat_map(f64::to_le_bytes).collect(),
            ElementType::Int64 => take(&mut self.int64_data).into_iter().flat_map(i64::to_le_bytes).collect(),
            ElementType::Uint32 => take(&mut self.uint64_data).into_iter().flat_map(low_bytes).collect(),
            _ => take(&mut self.int32_data).into_iter().flat_map(|code| low_bytes(code as u64)).collect(),
        }
    }
}

/// Elements that share bytes, from the low bits up.
fn unpacked(bytes: &[u8], element_type: ElementType, volume: usize) -> Bytes {
    let starts = (0..volume).map(|index| index * element_type.bits());
    element_type.carrying(starts.map(|bit| element_type.decode((bytes[bit / 8] >> (bit % 8)).into()))).into()
}
