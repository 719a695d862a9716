//! A constant operand B that stays quantized: it is packed once, into [panels of codes](CodedPanel).
//!
//! Each panel is as compact as its contents allow. PyTorch has no type of four bits, so such codes come in bytes. Zero
//! points are often all zero, and scales often have 16 bits whatever their type.

use std::ops::Range;

use crate::evaluator::{Axes, Evaluator, Formula};
use crate::kernels::{CODES_PER_WORD, CodedPanel, Kernels, LEAD_BYTES, PANEL_VECTORS, RowFormat};
use crate::planner::Planner;
use crate::processor::CACHE_LINE;
use crate::scratch::{Frame, Packed, Region};
use crate::simd::{Cell, prefetch};
use crate::step::Run;
use crate::tile::{Address, Extent, Tile};
use crate::tiling::{Tiling, chunks, shifted, unflatten};

/// With shorter blocks, the parameters would take about as much room as the weights written out.
const LEAST_BLOCK: usize = 8;
/// The rows that are read at once while packing, in whole words.
const STAGED_ROWS: usize = 64;

pub(super) struct QuantizedB<E: 'static> {
    kernels: &'static dyn Kernels<E>,
    /// Their rows go along K.
    codes: Evaluator,
    /// The scales, the zero points and the offsets.
    parameters: [Option<Evaluator>; 3],
    /// The least and the greatest that a code can be.
    range: (i64, i64),
    batch: usize,
    /// Into blocks.
    k: Tiling,
    /// Into panels.
    cols: Tiling,
    width: usize,
    /// The cells from one panel to the next. Each starts with a line that says whether its codes are narrow, and how its
    /// parameters are held.
    spacing: usize,
    panels: Packed<E>,
    staged: Region<E>,
}

impl<E: Cell> QuantizedB<E> {
    const HEADER: usize = CACHE_LINE / size_of::<E>();

    /// The length of its blocks, if the formula can be packed in this way. The rows of `axes` go along K.
    pub fn block(planner: &Planner, formula: &Formula, axes: &Axes) -> Option<usize> {
        let (quantization, &[axis]) = (formula.quantization()?, &axes.rows[..]) else { return None };
        let block = quantization.block[axis].min(formula.dims[axis]);
        (block >= LEAST_BLOCK && formula.is_constant(planner)).then_some(block)
    }

    pub fn new(planner: &mut Planner, formula: &Formula, axes: &Axes) -> Option<Self> {
        let (block, quantization) = (Self::block(planner, formula, axes)?, formula.quantization()?);
        let (kernels, [batch, k, cols]) = (planner.kernels::<E>(), axes.sizes(&formula.dims));
        let (width, k, range) = (PANEL_VECTORS * kernels.lanes(), Tiling::new(k, block), quantization.range);
        let code_bytes = if Self::can_be_narrow(k, range) { block / 2 } else { block };
        let parameters = 2 + usize::from(quantization.offset.is_some());
        let cells = k.count() * (parameters * width + code_bytes * width / size_of::<E>());
        let (spacing, cols) = (Self::HEADER + cells.next_multiple_of(Self::HEADER), Tiling::new(cols, width));
        let mut reader = |value| Evaluator::reader::<E>(planner, &formula.part(value), axes);
        Some(Self {
            kernels,
            codes: reader(quantization.codes),
            parameters: [quantization.scale, quantization.zero_point, quantization.offset]
                .map(|it| it.map(&mut reader)),
            range,
            batch,
            k,
            cols,
            width,
            spacing,
            panels: formula.pack(planner, ("codes", axes), batch * cols.count() * spacing),
            staged: planner.scratch.local(STAGED_ROWS * width),
        })
    }

    fn can_be_narrow(k: Tiling, (least, greatest): (i64, i64)) -> bool {
        greatest - least < 16 && k.len.is_multiple_of(CODES_PER_WORD) && k.size.is_multiple_of(CODES_PER_WORD)
    }

    /// The blocks of K, if the weights have offsets.
    pub fn blocks_of_offsets(&self) -> Option<Tiling> {
        self.parameters[2].as_ref().map(|_| self.k)
    }

    fn header(&self, frame: Frame, batch: usize, number: usize) -> Address<E> {
        frame.packed(&self.panels).offset((batch * self.cols.count() + number) * self.spacing).limited(self.spacing)
    }

    #[inline]
    pub fn panel(&self, frame: Frame, batch: usize, number: usize) -> CodedPanel<E> {
        let header = self.header(frame, batch, number);
        let [is_narrow, formats @ ..] = [0, 1, 2, 3].map(|at| header.offset(at).get().to_f64() as usize);
        CodedPanel {
            start: header.offset(Self::HEADER),
            width: self.width,
            block: self.k.size,
            is_narrow: is_narrow != 0,
            formats: formats.map(|number| RowFormat::ALL[number]),
        }
    }

    /// Fetches the start of the panel after this one, which a compact panel's own prefetches fall short of.
    #[inline]
    pub fn prefetch_next(&self, frame: Frame, batch: usize, number: usize) {
        let next = self.header(frame, batch, number).offset(self.spacing).start;
        (0..LEAD_BYTES).step_by(CACHE_LINE).for_each(|line| prefetch(next.wrapping_byte_add(line)));
    }

    /// Writes out a rectangle that starts on a vector, and zeros or other weights up to the end of its last one.
    pub fn decode(&self, frame: Frame, batch: usize, k: Range<usize>, cols: Range<usize>, to: Tile<E>) {
        let end = cols.end.next_multiple_of(self.kernels.lanes());
        for number in cols.start / self.width..end.div_ceil(self.width) {
            let first = number * self.width;
            let own = cols.start.max(first) - first..end.min(first + self.width) - first;
            let to = to.from(0, first + own.start - cols.start);
            self.kernels.decode(&self.panel(frame, batch, number), k.clone(), own, to);
        }
    }

    pub fn pack_constants(&self, run: &Run, are_new: &[bool]) {
        let counts = [self.batch, self.cols.count()];
        run.for_each(if are_new[self.panels.number] { counts.iter().product() } else { 0 }, |frame, job| {
            let [batch, number] = unflatten(job, counts);
            self.pack(frame, batch, number);
        });
    }

    /// Its array starts as zeros, which the columns past the last keep.
    fn pack(&self, frame: Frame, batch: usize, number: usize) {
        let (cols, staged) = (self.cols.piece(number), frame.tile(&self.staged, self.width));
        let range =
            if Self::can_be_narrow(self.k, self.range) { self.range } else { self.range_in(frame, batch, &cols) };
        let is_narrow = Self::can_be_narrow(self.k, range);
        // Codes that do not fit a signed number are moved, and their zero points with them.
        let half = if is_narrow { 8 } else { 128 };
        let bias = if range.0 >= -half && range.1 < half { 0 } else { range.0 + half };
        // A row of a block's parameters, until the next is staged.
        let parameters = |row: usize, k: usize| {
            match &self.parameters[row] {
                Some(reader) => reader.read(frame, batch, k..k + 1, cols.clone(), staged),
                None => staged.fill(Extent { rows: 1, cols: cols.len() }, E::from_f64([1.0, 0.0, 0.0][row])),
            }
            (0..cols.len()).map(move |col| staged.get(0, col).to_f64() - [0.0, bias as f64, 0.0][row])
        };
        let header = self.header(frame, batch, number);
        header.set(E::from_f64(is_narrow.into()));
        for row in 0..self.parameters.len() {
            let values = || self.k.pieces().flat_map(|rows| parameters(row, rows.start));
            let format = RowFormat::ALL.iter().position(|format| values().all(|value| format.holds(value)));
            header.offset(1 + row).set(E::from_f64(format.expect("cells hold any value") as f64));
        }

        let panel = self.panel(frame, batch, number);
        for (block, rows) in self.k.pieces().enumerate() {
            for (row, format) in panel.formats.into_iter().enumerate() {
                let to = panel.parameters(block, row);
                parameters(row, rows.start).enumerate().for_each(|(col, value)| format.set::<E>(to, col, value));
            }
            for part in chunks(0..rows.len(), STAGED_ROWS) {
                self.codes.read(frame, batch, shifted(&part, rows.start), cols.clone(), staged);
                let code = |row, col| (staged.get(row, col).to_f64() as i64 - bias) as i8;
                let (words, bytes) = (panel.codes(block, part.start), panel.codes(block, part.start));
                if is_narrow {
                    Extent { rows: part.len() / CODES_PER_WORD, cols: cols.len() }.for_each(|word, col| {
                        let rows = (0..CODES_PER_WORD).rev().map(|place| word * CODES_PER_WORD + place);
                        words.set(word, col, rows.fold(0, |bits, row| bits << 4 | i32::from(code(row, col) & 15)));
                    });
                } else {
                    Extent::of(&part, &cols).for_each(|row, col| bytes.set(row, col, code(row, col)));
                }
            }
        }
    }

    /// Bounds for the codes of some columns, which are tight if those can be narrow.
    fn range_in(&self, frame: Frame, batch: usize, cols: &Range<usize>) -> (i64, i64) {
        let (staged, mut range) = (frame.tile(&self.staged, self.width), (i64::MAX, i64::MIN));
        for rows in chunks(0..self.k.len, STAGED_ROWS) {
            self.codes.read(frame, batch, rows.clone(), cols.clone(), staged);
            Extent::of(&rows, cols).for_each(|row, col| {
                let code = staged.get(row, col).to_f64() as i64;
                range = (range.0.min(code), range.1.max(code));
            });
            if !Self::can_be_narrow(self.k, range) {
                return self.range;
            }
        }
        range
    }
}
