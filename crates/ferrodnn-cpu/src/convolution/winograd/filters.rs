//! The transformed filter, which is four times the size of the filter.

use std::ops::Range;

use ferrodnn_ir::View;

use super::tiles::{LocalPoints, Points};
use super::{POINTS, TAPS};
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

/// For each group and panel of output channels, [`Points`] with a row for each channel of each plane.
pub(super) struct Filters<E: 'static> {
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

impl<E: Cell> Filters<E> {
    /// The bytes of all of it, for one group.
    pub fn bytes(geometry: &Geometry) -> usize {
        size_of::<E>() * POINTS * geometry.sweeps[1].taps * geometry.channels * geometry.features
    }

    /// `uses` is how many times a run needs each part.
    pub fn new(planner: &mut Planner, geometry: &Geometry, filter: &View, panels: Tiling, uses: usize) -> Self {
        let (kernels, formula, planes) = (planner.kernels::<E>(), Formula::of(filter), geometry.sweeps[1].taps);
        let pitch = panels.size.next_multiple_of(kernels.lanes());
        let len = geometry.groups * panels.count() * POINTS * Points::<E>::spacing(planes * geometry.channels, pitch);
        let storage = if formula.is_constant(planner) {
            Storage::Constant(formula.pack(planner, ("Winograd", panels, geometry.reversed), len))
        } else if uses > 1 && len * size_of::<E>() <= planner.allowance() {
            Storage::Shared(planner.scratch.shared(len))
        } else {
            Storage::Local(LocalPoints::new(planner, planes * CHANNELS, pitch))
        };
        let (reader, taps) =
            (Evaluator::reader::<E>(planner, &formula, &filter_axes()), planner.scratch.local(TAPS * CHANNELS * pitch));
        Self { kernels, geometry: *geometry, panels, reader, taps, storage }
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
        let spacing = Points::<E>::spacing(self.geometry.sweeps[1].taps * self.geometry.channels, self.pitch());
        let start = whole.offset((group * self.panels.count() + panel) * POINTS * spacing).limited(POINTS * spacing);
        Points { first: start.tile(self.pitch()), spacing }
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

    /// Transforms some channels. In `to`, the planes are `rows_per_plane` apart.
    fn make(
        &self,
        frame: Frame,
        group: usize,
        panel: usize,
        channels: Range<usize>,
        to: Points<E>,
        rows_per_plane: usize,
    ) {
        let vectors = self.panels.piece(panel).len().div_ceil(self.kernels.lanes());
        for plane in 0..self.geometry.sweeps[1].taps {
            let taps = self.untransformed(frame, group, panel, plane, &channels);
            let tap_step = channels.len() * taps.pitch;
            let from =
                Grid { first: taps.address(0, 0), row_step: 3 * tap_step, col_step: tap_step, tile_step: taps.pitch };
            self.kernels.transform(
                Transform::Filter,
                from,
                to.grid(plane * rows_per_plane, 0),
                channels.len(),
                vectors,
            );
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
