//! Runs a task's code on one tile.

use ferrodnn_ir::DataType;

use super::Ports;
use super::access::Spot;
use super::code::{BUFFER_LEN, Binding, Code, Gathering, Stage, Staging};
use super::gather::Offsets;
use super::transfer::Transfer;
use crate::planner::Planner;
use crate::scalar::{Argument, Parameter, Routine, Shape};
use crate::scratch::{Frame, Region, staggered};
use crate::tile::{ByteTile, Extent, Strided};

pub(super) struct Compiled {
    transfer: Transfer,
    row_axis: usize,
    turned_ports: Vec<(usize, usize, DataType)>,
    loads: Vec<Staging>,
    gathers: Vec<Gathering<Call>>,
    columns: Option<Call>,
    points: Option<Call>,
    stores: Vec<Staging>,
    /// Each has room for the widest type.
    buffers: Region<f64>,
}

/// A routine, with what its arguments are made from.
struct Call {
    routine: Routine,
    bindings: Vec<(Binding, Parameter)>,
    frame: Region<Argument>,
}

impl Compiled {
    pub fn new(planner: &mut Planner, code: Code, row_axis: usize) -> Self {
        let usual_cols = if planner.sizes_vary { 0 } else { code.limits().largest(code.width).cols };
        let mut call = |Stage { mut program, bindings }| {
            if planner.sizes_vary {
                program.coarsen_prefetches();
            }
            let routine = Routine::new(program, planner.isa, planner.core.emits_code, usual_cols);
            Call {
                frame: planner.scratch.local(routine.frame_size().div_ceil(size_of::<Argument>())),
                routine,
                bindings,
            }
        };
        let Code { turned_ports, loads, gathers, columns, points, stores, buffers, .. } = code;
        let gathers = gathers.into_iter().map(|Gathering { terms, gather, to }| {
            let terms = terms.into_iter().map(|(stage, buffer, shape)| (call(stage), buffer, shape));
            Gathering { terms: terms.collect(), gather, to }
        });
        Self {
            gathers: gathers.collect(),
            columns: columns.map(&mut call),
            points: points.map(call),
            transfer: Transfer::new(planner),
            row_axis,
            turned_ports,
            loads,
            stores,
            buffers: planner.scratch.local(buffers * staggered::<f64>(BUFFER_LEN)),
        }
    }

    pub fn is_native(&self) -> bool {
        let of_offsets = self.gathers.iter().flat_map(|gathering| &gathering.terms).map(|(call, ..)| call);
        of_offsets.chain(&self.points).all(|call| call.routine.is_native())
    }

    /// The tile may be no larger than the code [allows](Code::limits).
    #[inline]
    pub fn run(&self, frame: Frame, spot: &Spot, ports: Ports) {
        for &(port, buffer, data_type) in &self.turned_ports {
            let ByteTile { start, pitch, bounds } = ports(port).from(spot.col, data_type.bytes(spot.row));
            let col_stride = pitch / data_type.bytes(1);
            let from = Strided { buffer: start, data_type, position: 0, row_stride: 1, col_stride, bounds };
            self.transfer.load(from, self.buffer(frame, buffer, data_type, spot), data_type, spot.extent);
        }
        for staging @ Staging { access, blocks, parameter, .. } in &self.loads {
            let to = self.buffer(frame, staging.buffer, parameter.data_type, spot);
            match blocks {
                Some(blocks) => access.for_each_block(frame, blocks, spot, |from, [row, col], extent| {
                    self.transfer.load(from, to.from(row, parameter.data_type.bytes(col)), parameter.data_type, extent)
                }),
                None => {
                    let extent = covered(parameter.shape, spot.extent);
                    self.transfer.load(access.strided(frame, spot.index), to, parameter.data_type, extent)
                }
            }
        }
        self.gathers.iter().for_each(|gathering| self.gather(gathering, frame, spot, ports));
        if let Some(columns) = &self.columns {
            self.call(columns, frame, spot, covered(Shape::BY_COL, spot.extent), ports);
        }
        if let Some(points) = &self.points {
            self.call(points, frame, spot, spot.extent, ports);
        }
        for Staging { access, buffer, parameter, .. } in &self.stores {
            let from = self.buffer(frame, *buffer, parameter.data_type, spot);
            self.transfer.store(from, parameter.data_type, access.strided(frame, spot.index), spot.extent, false);
        }
    }

    fn gather(&self, Gathering { terms, gather, to }: &Gathering<Call>, frame: Frame, spot: &Spot, ports: Ports) {
        let mut offsets = Offsets::default();
        for (call, buffer, shape) in terms {
            self.call(call, frame, spot, covered(*shape, spot.extent), ports);
            let tile = self.buffer(frame, *buffer, DataType::Int64, spot).typed();
            let (term, pitch) =
                if shape.by_col { (&mut offsets.of_points, tile.pitch) } else { (&mut offsets.of_rows, 1) };
            *term = Some(tile.with_pitch(pitch * usize::from(shape.by_row)));
        }
        let to = match to {
            Binding::Tensor(access) => access.strided(frame, spot.index).bytes(),
            Binding::Buffer(buffer) => self.buffer(frame, *buffer, gather.parameter.data_type, spot),
            Binding::Column(_) | Binding::Port(_) | Binding::Index(_) => {
                unreachable!("a gather fills a tensor or a buffer")
            }
        };
        gather.run(frame, spot.index, offsets, to, covered(gather.parameter.shape, spot.extent));
    }

    #[inline]
    fn buffer(&self, frame: Frame, number: usize, data_type: DataType, spot: &Spot) -> ByteTile {
        let start = frame.at(&self.buffers).offset(number * staggered::<f64>(BUFFER_LEN)).limited(BUFFER_LEN);
        ByteTile { pitch: data_type.bytes(spot.extent.cols), ..start.tile(0).bytes() }
    }

    /// Runs a routine on the first rows and columns of a tile.
    #[inline]
    fn call(&self, call: &Call, frame: Frame, spot: &Spot, extent: Extent, ports: Ports) {
        let arguments = frame.at(&call.frame);
        for (number, (binding, parameter)) in call.bindings.iter().enumerate() {
            let (size, Shape { by_row, by_col }) = (parameter.element_size(), parameter.shape);
            let tile = match binding {
                Binding::Tensor(access) => access.strided(frame, spot.index).bytes(),
                Binding::Buffer(buffer) => self.buffer(frame, *buffer, parameter.data_type, spot),
                Binding::Column(buffer) => {
                    ByteTile { pitch: size, ..self.buffer(frame, *buffer, parameter.data_type, spot) }
                }
                Binding::Port(port) => {
                    let tile = if by_col { ports(*port) } else { ByteTile { pitch: size, ..ports(*port) } };
                    tile.from(spot.row * usize::from(by_row), spot.col * size * usize::from(by_col))
                }
                Binding::Index(weights) => {
                    let first = spot.index.iter().zip(weights).map(|(i, weight)| i * weight).sum();
                    let (start, pitch) = (std::ptr::without_provenance_mut(first), weights[self.row_axis]);
                    arguments.offset(number).set(Argument { start, pitch });
                    continue;
                }
            };
            let Extent { rows, cols } = covered(parameter.shape, extent);
            tile.check(rows, cols * size);
            arguments.offset(number).set(Argument { start: tile.start, pitch: tile.pitch * usize::from(by_row) });
        }
        // SAFETY: the frame is the thread's, of the routine's size, and starts on a cache line. Each argument is within its
        // bounds for the whole tile, what a job writes is its own, and threads fence after their last job.
        unsafe { call.routine.run(arguments.start, extent.rows, extent.cols) }
    }
}

/// The elements that a value has in a tile.
#[inline]
fn covered(Shape { by_row, by_col }: Shape, Extent { rows, cols }: Extent) -> Extent {
    Extent { rows: if by_row { rows } else { 1 }, cols: if by_col { cols } else { 1 } }
}
