//! Fills a buffer with the elements that lie at computed offsets.

use super::access::Access;
use crate::scalar::{Parameter, Shape};
use crate::scratch::Frame;
use crate::tile::{ByteTile, Extent, Strided, Tile};

pub(super) struct Gather {
    pub access: Access,
    pub reach: usize,
    /// The buffer of the offsets. If they do not change by column, only its first column is filled.
    pub offsets: usize,
    pub offset_shape: Shape,
    /// The buffer of the elements. It has their own type if programs load that, and otherwise `f32`.
    pub buffer: usize,
    pub parameter: Parameter,
}

impl Gather {
    /// Whether it copies whole rows.
    pub fn takes_rows(&self) -> bool {
        !self.offset_shape.by_col && self.access.col_stride == 1
    }

    #[inline]
    pub fn run(&self, frame: Frame, index: &[usize], offsets: Tile<i64>, to: ByteTile, extent: Extent) {
        let from = self.access.strided(frame, index);
        let offsets = offsets.with_pitch(offsets.pitch * usize::from(self.offset_shape.by_row));
        match self.parameter.element_size() {
            _ if from.data_type != self.parameter.data_type => {
                self.fill(frame, from, offsets, to.typed(), extent, |at| at.read(0, 0).as_f64() as f32)
            }
            1 => self.copy::<u8>(frame, from, offsets, to.typed(), extent),
            2 => self.copy::<u16>(frame, from, offsets, to.typed(), extent),
            4 => self.copy::<u32>(frame, from, offsets, to.typed(), extent),
            _ => self.copy::<u64>(frame, from, offsets, to.typed(), extent),
        }
    }

    /// Moves the bits of elements that are as wide as `T`.
    fn copy<T: Copy + Default>(&self, frame: Frame, from: Strided, offsets: Tile<i64>, to: Tile<T>, extent: Extent) {
        if !self.takes_rows() {
            return self.fill(frame, from, offsets, to, extent, |at| at.address::<T>(0, 0).get());
        }
        for row in 0..extent.rows {
            match checked(frame, offsets.get(row, 0), self.reach) {
                Some(offset) => to.address(row, 0).copy_from(from.address(row, 0).offset(offset), extent.cols),
                None => to.address(row, 0).clear(extent.cols),
            }
        }
    }

    #[inline(always)]
    fn fill<T: Default>(
        &self,
        frame: Frame,
        from: Strided,
        offsets: Tile<i64>,
        to: Tile<T>,
        extent: Extent,
        read: impl Fn(Strided) -> T,
    ) {
        let (step, reach) = (usize::from(self.offset_shape.by_col), self.reach);
        extent.for_each(|row, col| {
            let element = |offset| read(Strided { position: from.index(row, col) + offset, ..from });
            to.set(row, col, checked(frame, offsets.get(row, col * step), reach).map_or_else(T::default, element));
        });
    }
}

/// The offset, if it names an element.
#[inline(always)]
fn checked(frame: Frame, offset: i64, reach: usize) -> Option<usize> {
    if offset.cast_unsigned() < reach as u64 {
        return Some(offset as usize);
    }
    if offset >= 0 {
        frame.report_bad_index();
    }
    None
}
