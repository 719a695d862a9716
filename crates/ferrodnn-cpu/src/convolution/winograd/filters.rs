//! The transformed filter, which is about four times the size of the filter.

use std::ops::Range;

use super::tiles::{LocalPoints, Points};
use super::{INPUTS, TAPS};
use crate::convolution::direct::filter_axes;
use crate::convolution::geometry::Geometry;
use crate::evaluator::{Evaluator, Formula};
use crate::kernels::{Grid, Kernels, Transform};
use crate::planner::Planner;
use crate::scratch::{Frame, Packed, Region};
use crate::simd::Cell;
use crate::step::Run;
use crate::tile::{Address, Tile};
use crate::tiling::{Tiling, unflatten};

/// The input channels that are transformed at once.
pub(super) const CHANNELS: usize = 32;

/// How a plane of taps becomes the points of a tile.
pub(super) trait FilterTransform<E>: Send + Sync {
    /// The points along each side.
    const SIDE: usize;
    /// The cells of a point that each cell of the taps gives.
    const PARTS: usize;

    /// Tells apart the transforms of the same cells.
    fn name(&self) -> &'static str;
    /// Writes one part of `count` tiles, from the first grid to the second.
    fn apply(&self, kernels: &dyn Kernels<E>, part: usize, grids: [Grid<E>; 2], count: usize, vectors: usize);
}

/// That of F(4×4, 3×3).
pub(super) struct Floats;

impl<E> FilterTransform<E> for Floats {
    const SIDE: usize = INPUTS;
    const PARTS: usize = 1;

    fn name(&self) -> &'static str {
        "Winograd"
    }

    fn apply(&self, kernels: &dyn Kernels<E>, _: usize, [from, to]: [Grid<E>; 2], count: usize, vectors: usize) {
        kernels.transform(Transform::Filter, from, to, count, vectors)
    }
}

/// For each group and panel of output channels, [`Points`] with a row for each channel of each part of each plane.
pub(super) struct Filters<E: 'static, T> {
    transform: T,
    kernels: &'static dyn Kernels<E>,
    geometry: Geometry,
    panels: Tiling,
    reader: Evaluator,
    /// The taps of one plane, for a few channels and one panel.
    taps: Region<E>,
    storage: Storage<E>,
}

enum Storage<E> {
    /// All of it is made ahead.
    Constant(Packed<E>),
    /// All of it is made at the start of each run.
    Shared(Region<E>),
    /// Each thread makes a few channels when it needs them.
    Local(LocalPoints<E>),
}

impl<E: Cell, T: FilterTransform<E>> Filters<E, T> {
    const POINTS: usize = T::SIDE * T::SIDE;

    /// The rows of a point that this many channels take.
    fn rows(geometry: &Geometry, channels: usize) -> usize {
        geometry.sweeps[1].taps * T::PARTS * channels
    }

    /// The bytes of all of it, for one group.
    pub fn bytes(geometry: &Geometry) -> usize {
        size_of::<E>() * Self::POINTS * Self::rows(geometry, geometry.channels) * geometry.features
    }

    /// `uses` is how many times a run needs each part.
    pub fn new(
        planner: &mut Planner,
        geometry: &Geometry,
        filter: &Formula,
        transform: T,
        panels: Tiling,
        uses: usize,
    ) -> Self {
        let kernels = planner.kernels::<E>();
        let pitch = panels.size.next_multiple_of(kernels.lanes());
        let spacing = Points::<E>::spacing(Self::rows(geometry, geometry.channels), pitch);
        let len = geometry.groups * panels.count() * Self::POINTS * spacing;
        let storage = if filter.is_constant(planner) {
            Storage::Constant(filter.pack(planner, (transform.name(), panels, geometry.reversed), len))
        } else if uses > 1 && len * size_of::<E>() <= planner.allowance() {
            Storage::Shared(planner.scratch.shared(len))
        } else {
            Storage::Local(LocalPoints::new(planner, T::SIDE, Self::rows(geometry, CHANNELS), pitch))
        };
        let (reader, taps) =
            (Evaluator::reader::<E>(planner, filter, &filter_axes()), planner.scratch.local(TAPS * CHANNELS * pitch));
        Self { transform, kernels, geometry: *geometry, panels, reader, taps, storage }
    }

    pub fn method(&self) -> &'static str {
        match self.storage {
            Storage::Constant(_) => "ahead",
            Storage::Shared(_) => "once",
            Storage::Local(_) => "as needed",
        }
    }

    /// The channels that [`get`](Self::get) gives at once.
    pub fn channels(&self) -> Tiling {
        Tiling::new(self.geometry.channels, if let Storage::Local(_) = self.storage { CHANNELS } else { usize::MAX })
    }

    fn pitch(&self) -> usize {
        self.panels.size.next_multiple_of(self.kernels.lanes())
    }

    fn within(&self, whole: Address<E>, group: usize, panel: usize) -> Points<E> {
        let spacing = Points::<E>::spacing(Self::rows(&self.geometry, self.geometry.channels), self.pitch());
        let len = Self::POINTS * spacing;
        let start = whole.offset((group * self.panels.count() + panel) * len).limited(len);
        Points { first: start.tile(self.pitch()), spacing, side: T::SIDE }
    }

    pub fn pack_constants(&self, run: &Run) {
        if let Storage::Constant(whole) = &self.storage {
            self.make_all(run, |frame| frame.packed(whole));
        }
    }

    pub fn begin(&self, run: &Run) {
        if let Storage::Shared(whole) = &self.storage {
            self.make_all(run, |frame| frame.at(whole));
        }
    }

    /// The run must have [begun](Self::begin), and the channels be one of [`channels`](Self::channels).
    pub fn get(&self, frame: Frame, group: usize, panel: usize, channels: Range<usize>) -> Points<E> {
        match &self.storage {
            Storage::Constant(whole) => self.within(frame.packed(whole), group, panel),
            Storage::Shared(whole) => self.within(frame.at(whole), group, panel),
            Storage::Local(matrices) => {
                self.make(frame, group, panel, channels.clone(), matrices.points(frame), channels.len());
                matrices.points(frame)
            }
        }
    }

    fn make_all(&self, run: &Run, whole: impl Fn(Frame) -> Address<E> + Sync) {
        let parts = Tiling::new(self.geometry.channels, CHANNELS);
        let counts = [self.geometry.groups, self.panels.count(), parts.count()];
        run.for_each(counts.iter().product(), |frame, job| {
            let [group, panel, part] = unflatten(job, counts);
            let (all, channels) = (self.within(whole(frame), group, panel), parts.piece(part));
            let to = Points { first: all.first.from(channels.start, 0), ..all };
            self.make(frame, group, panel, channels, to, self.geometry.channels);
        });
    }

    /// Transforms some channels. In `to`, the parts of the planes are `rows_per_part` apart.
    fn make(
        &self,
        frame: Frame,
        group: usize,
        panel: usize,
        channels: Range<usize>,
        to: Points<E>,
        rows_per_part: usize,
    ) {
        let vectors = self.panels.piece(panel).len().div_ceil(self.kernels.lanes());
        for plane in 0..self.geometry.sweeps[1].taps {
            let taps = self.untransformed(frame, group, panel, plane, &channels);
            let tap_step = channels.len() * taps.pitch;
            let from =
                Grid { first: taps.address(0, 0), row_step: 3 * tap_step, col_step: tap_step, tile_step: taps.pitch };
            for part in 0..T::PARTS {
                let to = to.grid((plane * T::PARTS + part) * rows_per_part, 0);
                self.transform.apply(self.kernels, part, [from, to], channels.len(), vectors);
            }
        }
    }

    /// One plane of the filter, with a row for each channel of each tap. It lasts until the filter is next asked for.
    ///
    /// The channels must be no more than [`CHANNELS`].
    pub fn untransformed(
        &self,
        frame: Frame,
        group: usize,
        panel: usize,
        plane: usize,
        channels: &Range<usize>,
    ) -> Tile<E> {
        let (features, taps) = (self.panels.piece(panel), frame.tile(&self.taps, self.pitch()));
        if features.len() % self.kernels.lanes() != 0 {
            frame.clear(&self.taps);
        }
        for tap in 0..TAPS {
            let rows = self.geometry.filter_rows(plane * TAPS + tap, channels);
            self.reader.read(frame, group, rows, features.clone(), taps.from(tap * channels.len(), 0));
        }
        taps
    }
}
