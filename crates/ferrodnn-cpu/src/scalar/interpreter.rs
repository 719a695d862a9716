//! Runs a tile program an instruction at a time, each on a block of lanes, in loops that the compiler vectorises.

use std::array::from_fn;

use bytemuck::Pod;
use ferrodnn_ir::{DataType, Scalar};
use half::f16;

use super::program::{Binary, Call, Effect, Instruction, Lane, Level, Operation, Program, Register, Unary};
use super::{Argument, arguments_size};
use crate::isa::Isa;

/// The lanes that one pass of an inner loop takes.
const CHUNK: usize = 16;
/// The lanes of a register: enough to pay for choosing an instruction, and few enough for the first-level cache.
const LANES: usize = 128;

type Block = [u64; LANES];

pub(super) struct Interpreter {
    program: Program,
    /// The instructions to run for a tile, for a row, and for a block of points.
    schedules: [Vec<Register>; 3],
    /// By register, its block. After those come one for each effect, and a spare one.
    blocks: Vec<usize>,
    first_accumulator: usize,
    isa: Isa,
}

impl Interpreter {
    pub fn new(program: Program, isa: Isa) -> Self {
        let schedule = program.schedule();
        let schedules = [Level::Tile, Level::Row, Level::Point]
            .map(|level| Vec::from_iter(schedule.iter().copied().filter(|&register| program.level(register) == level)));
        let operands = |register: Register| program.instructions[register].operation.operands();

        // A point's value gives up its block after its last reader, unless an effect takes it.
        let mut last_reader = vec![None; program.instructions.len()];
        for &reader in &schedules[2] {
            operands(reader).filter(|&x| program.level(x) == Level::Point).for_each(|x| last_reader[x] = Some(reader));
        }
        program.effects.iter().filter_map(|effect| effect.value()).for_each(|value| last_reader[value] = None);
        let (mut blocks, mut free, mut count) = (vec![0; last_reader.len()], Vec::new(), 0);
        for &register in schedules.iter().flatten() {
            blocks[register] = free.pop().unwrap_or(count);
            count = count.max(blocks[register] + 1);
            let dying = operands(register).filter(|&x| last_reader[x].take_if(|last| *last == register).is_some());
            free.extend(dying.map(|x| blocks[x]));
        }
        Self { program, schedules, blocks, first_accumulator: count, isa }
    }

    fn spare(&self) -> usize {
        self.first_accumulator + self.program.effects.len()
    }

    pub fn locals_size(&self) -> usize {
        (self.spare() + 1) * size_of::<Block>()
    }

    /// # Safety
    /// As for [`Routine::run`](super::Routine::run).
    pub unsafe fn run(&self, frame: *mut Argument, rows: usize, cols: usize) {
        let count = self.program.parameters.len();
        // SAFETY: the frame holds the arguments and then room for the blocks, in which any bits are numbers.
        let (arguments, blocks) = unsafe {
            let locals = frame.byte_add(arguments_size(count)).cast();
            (std::slice::from_raw_parts(frame, count), std::slice::from_raw_parts_mut(locals, self.spare() + 1))
        };
        // The emitted code of the same instruction set rounds a product and a sum once, and so must this.
        #[cfg(target_arch = "x86_64")]
        if let Some(&token) = crate::simd::Avx2::detect().filter(|_| self.isa >= Isa::Avx2) {
            return crate::simd::Simd::enabled(
                token,
                #[inline(always)]
                // SAFETY: the caller vouches for the arguments.
                move || unsafe { self.run_tile::<true>(arguments, blocks, rows, cols) },
            );
        }
        let _ = self.isa;
        // SAFETY: as above.
        unsafe { self.run_tile::<{ cfg!(target_arch = "aarch64") }>(arguments, blocks, rows, cols) }
    }

    #[inline(always)]
    unsafe fn run_tile<const FUSES: bool>(
        &self,
        arguments: &[Argument],
        blocks: &mut [Block],
        rows: usize,
        cols: usize,
    ) {
        let (Program { parameters, effects, .. }, spare) = (&self.program, self.spare());
        let reductions = || {
            effects.iter().zip(self.first_accumulator..).filter_map(|(effect, sums)| match *effect {
                Effect::Reduce { parameter, value, combine } => Some((parameter, value, combine, sums)),
                _ => None,
            })
        };
        let widest = cols.min(LANES);
        let mut file = RegisterFile::<FUSES> { blocks, lanes: widest };
        // SAFETY: each access is to the elements of a parameter at points of the tile, for which the caller vouches.
        unsafe {
            for row in 0..rows {
                let element = |parameter: usize, col: usize| {
                    let Argument { start, pitch } = arguments[parameter];
                    start.wrapping_add(row * pitch + col * parameters[parameter].element_size())
                };
                for col in (0..cols).step_by(LANES) {
                    file.lanes = widest.min(cols - col);
                    let first_level = usize::from(row > 0 || col > 0) + usize::from(col > 0);
                    for &register in self.schedules[first_level..].iter().flatten() {
                        self.compute(&mut file, register, col, element);
                    }
                    for (parameter, value, combine, sums) in reductions() {
                        let lane = parameters[parameter].lane();
                        match col {
                            0 => file.blocks[sums] = file.blocks[self.blocks[value]],
                            _ => file.combine(combine, lane, sums, self.blocks[value], spare),
                        }
                    }
                    for effect in effects {
                        if let Effect::Store { parameter, value, .. } = *effect {
                            file.store(parameters[parameter].data_type, self.blocks[value], element(parameter, col));
                        }
                    }
                }
                for (parameter, _, combine, sums) in reductions() {
                    let (data_type, lane) = (parameters[parameter].data_type, parameters[parameter].lane());
                    file.lanes = widest;
                    file.combine_lanes(combine, lane, sums, spare);
                    file.load(data_type, spare, element(parameter, 0), 0);
                    file.binary(combine, lane, sums, spare, sums);
                    file.store(data_type, sums, element(parameter, 0));
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn compute<const FUSES: bool>(
        &self,
        file: &mut RegisterFile<FUSES>,
        register: Register,
        col: usize,
        element: impl Fn(usize, usize) -> *mut u8,
    ) {
        let Instruction { operation, lane, shape } = self.program.instructions[register];
        let (to, block) = (self.blocks[register], |register: Register| self.blocks[register]);
        match operation {
            Operation::Constant(bits) => file.fill(lane, to, 0, bits),
            Operation::Address(parameter) => file.fill(lane, to, 0, element(parameter, 0).addr() as u64),
            Operation::Column => (col..).zip(file.lanes_of::<u32>(to)).for_each(|(col, lane)| *lane = col as u32),
            Operation::Load(parameter) => {
                let (data_type, step) = (self.program.parameters[parameter].data_type, usize::from(shape.by_col));
                // SAFETY: the caller vouches for the parameter's elements at these points.
                unsafe { file.load(data_type, to, element(parameter, col * step), step) }
            }
            Operation::Unary(function, x) => file.unary(function, lane, to, block(x)),
            Operation::Binary(function, x, y) => file.binary(function, lane, to, block(x), block(y)),
            Operation::MulAdd(x, y, z) => file.mul_add(lane, to, [x, y, z].map(block)),
            Operation::Select(x, y, z) => file.select(lane, to, [x, y, z].map(block)),
            Operation::Call(call, x, y) => file.call(call, to, block(x), block(y)),
        }
    }
}

/// The blocks, and how many lanes of each are in use. Arithmetic goes on to the end of a chunk.
struct RegisterFile<'a, const FUSES: bool> {
    blocks: &'a mut [Block],
    lanes: usize,
}

/// Sets a block to a formula of others. It is a macro so that every loop is compiled in place, for the instruction set.
macro_rules! lanewise {
    ($file:expr, $to:expr, |$($x:ident: $type:ty),*| $formula:expr) => {
        for chunk in 0..$file.lanes.div_ceil(CHUNK) {
            $(let $x: [$type; CHUNK] = bytemuck::cast_slice(&$file.blocks[$x])[chunk];)*
            let mut results = [Default::default(); CHUNK];
            for (i, result) in results.iter_mut().enumerate() {
                $(let $x = $x[i];)*
                *result = $formula;
            }
            bytemuck::cast_slice_mut(&mut $file.blocks[$to])[chunk] = results;
        }
    };
}

impl<const FUSES: bool> RegisterFile<'_, FUSES> {
    #[inline(always)]
    fn lanes_of<T: Pod>(&mut self, block: usize) -> &mut [T] {
        &mut bytemuck::cast_slice_mut(&mut self.blocks[block])[..self.lanes]
    }

    /// Sets the lanes from `first` to the end of the last chunk.
    #[inline(always)]
    fn fill(&mut self, lane: Lane, to: usize, first: usize, bits: u64) {
        let (block, lanes) = (&mut self.blocks[to], first..self.lanes.next_multiple_of(CHUNK));
        if lane.is_wide() { block[lanes].fill(bits) } else { bytemuck::cast_slice_mut(block)[lanes].fill(bits as u32) }
    }

    /// Combines the lanes in use with those of `sums`, and leaves its others alone.
    #[inline(always)]
    fn combine(&mut self, function: Binary, lane: Lane, sums: usize, terms: usize, spare: usize) {
        self.blocks[spare] = self.blocks[terms];
        self.fill(lane, spare, self.lanes, function.neutral(lane));
        self.binary(function, lane, sums, sums, spare);
    }

    /// Combines the lanes in use, by halves, into the only one that is then in use.
    #[inline(always)]
    fn combine_lanes(&mut self, function: Binary, lane: Lane, sums: usize, spare: usize) {
        let size = if lane.is_wide() { 8 } else { 4 };
        while self.lanes > 1 {
            let (all, kept) = (self.lanes, self.lanes.div_ceil(2));
            self.blocks[spare] = self.blocks[sums];
            bytemuck::cast_slice_mut::<_, u8>(&mut self.blocks[spare]).copy_within(kept * size..all * size, 0);
            self.lanes = kept;
            self.fill(lane, spare, all - kept, function.neutral(lane));
            self.binary(function, lane, sums, sums, spare);
        }
    }

    /// Reads elements that are `step` apart, which is 0 or 1.
    #[inline(always)]
    unsafe fn load(&mut self, data_type: DataType, to: usize, from: *const u8, step: usize) {
        macro_rules! read {
            (|$x:ident: $type:ty| $lane:expr) => {{
                // SAFETY: the caller vouches for an element for each lane in use.
                let read = |at: usize| unsafe { from.cast::<$type>().add(at).read_unaligned() };
                let (lanes, convert) = (self.lanes_of(to), |$x: $type| $lane);
                match step {
                    0 => lanes.fill(convert(read(0))),
                    _ => lanes.iter_mut().enumerate().for_each(|(at, lane)| *lane = convert(read(at))),
                }
            }};
        }
        match data_type {
            DataType::Half => read!(|x: u16| f16::from_bits(x).to_f32()),
            DataType::BFloat16 => read!(|x: u16| u32::from(x)),
            DataType::Int8 => read!(|x: i8| i32::from(x)),
            DataType::Uint8 | DataType::Boolean => read!(|x: u8| u32::from(x)),
            DataType::Double | DataType::Int64 => read!(|x: u64| x),
            _ => read!(|x: u32| x),
        }
    }

    #[inline(always)]
    unsafe fn store(&mut self, data_type: DataType, from: usize, to: *mut u8) {
        macro_rules! write {
            (|$x:ident: $lane:ty| $element:expr) => {
                for (at, &mut $x) in self.lanes_of::<$lane>(from).iter_mut().enumerate() {
                    let element = $element;
                    // SAFETY: the caller vouches for an element for each lane in use.
                    unsafe { std::ptr::write_unaligned(to.add(at * size_of_val(&element)).cast(), element) }
                }
            };
        }
        match data_type {
            DataType::Half => write!(|x: f32| f16::from_f32(x)),
            DataType::BFloat16 => write!(|x: u32| x as u16),
            DataType::Int8 | DataType::Uint8 | DataType::Boolean => write!(|x: u32| x as u8),
            DataType::Double | DataType::Int64 => write!(|x: u64| x),
            _ => write!(|x: u32| x),
        }
    }

    #[inline(always)]
    fn unary(&mut self, function: Unary, lane: Lane, to: usize, x: usize) {
        macro_rules! of_floats {
            ($method:ident) => {
                match lane {
                    Lane::F64 => lanewise!(self, to, |x: f64| x.$method()),
                    _ => lanewise!(self, to, |x: f32| x.$method()),
                }
            };
        }
        let nearest = |x: f64| if x < 2_147_483_647.5 { x.round_ties_even() as i32 } else { i32::MIN };
        match (function, lane) {
            (Unary::Sqrt, _) => of_floats!(sqrt),
            (Unary::Floor, _) => of_floats!(floor),
            (Unary::Ceil, _) => of_floats!(ceil),
            (Unary::Round, _) => of_floats!(round_ties_even),
            (Unary::RoundToHalf, _) => lanewise!(self, to, |x: f32| f16::from_f32(x).to_f32()),
            (Unary::ShiftLeft(count), Lane::I64) => lanewise!(self, to, |x: u64| x << count),
            (Unary::ShiftLeft(count), _) => lanewise!(self, to, |x: u32| x << count),
            (Unary::ShiftRight(count), Lane::I64) => lanewise!(self, to, |x: u64| x >> count),
            (Unary::ShiftRight(count), _) => lanewise!(self, to, |x: u32| x >> count),
            (Unary::ShiftRightSigned(count), _) => lanewise!(self, to, |x: i32| x >> count),
            (Unary::Convert(Lane::I32), Lane::I64) => lanewise!(self, to, |x: i32| i64::from(x)),
            (Unary::Convert(Lane::I32), Lane::F32) => lanewise!(self, to, |x: i32| x as f32),
            (Unary::Convert(Lane::I32), _) => lanewise!(self, to, |x: i32| f64::from(x)),
            (Unary::Convert(Lane::I64), _) => lanewise!(self, to, |x: i64| x as i32),
            (Unary::Convert(Lane::F32), Lane::F64) => lanewise!(self, to, |x: f32| f64::from(x)),
            (Unary::Convert(Lane::F32), _) => lanewise!(self, to, |x: f32| nearest(x.into())),
            (Unary::Convert(Lane::F64), Lane::F32) => lanewise!(self, to, |x: f64| x as f32),
            (Unary::Convert(Lane::F64), _) => lanewise!(self, to, |x: f64| nearest(x)),
        }
    }

    #[inline(always)]
    fn binary(&mut self, function: Binary, lane: Lane, to: usize, x: usize, y: usize) {
        macro_rules! of_floats {
            ($float:ty, $mask:ty) => {
                match function {
                    Binary::Add => lanewise!(self, to, |x: $float, y: $float| x + y),
                    Binary::Sub => lanewise!(self, to, |x: $float, y: $float| x - y),
                    Binary::Mul => lanewise!(self, to, |x: $float, y: $float| x * y),
                    Binary::Div => lanewise!(self, to, |x: $float, y: $float| x / y),
                    Binary::Min => lanewise!(self, to, |x: $float, y: $float| if x < y || x.is_nan() { x } else { y }),
                    Binary::Max => lanewise!(self, to, |x: $float, y: $float| if x > y || x.is_nan() { x } else { y }),
                    Binary::MinOrSecond => lanewise!(self, to, |x: $float, y: $float| if x < y { x } else { y }),
                    Binary::MaxOrSecond => lanewise!(self, to, |x: $float, y: $float| if x > y { x } else { y }),
                    Binary::Eq => lanewise!(self, to, |x: $float, y: $float| -<$mask>::from(x == y)),
                    Binary::Ne => lanewise!(self, to, |x: $float, y: $float| -<$mask>::from(x != y)),
                    Binary::Lt => lanewise!(self, to, |x: $float, y: $float| -<$mask>::from(x < y)),
                    _ => lanewise!(self, to, |x: $float, y: $float| -<$mask>::from(x <= y)),
                }
            };
        }
        macro_rules! of_integers {
            ($int:ty) => {
                match function {
                    Binary::Add => lanewise!(self, to, |x: $int, y: $int| x.wrapping_add(y)),
                    Binary::Sub => lanewise!(self, to, |x: $int, y: $int| x.wrapping_sub(y)),
                    Binary::Mul => lanewise!(self, to, |x: $int, y: $int| x.wrapping_mul(y)),
                    Binary::Min => lanewise!(self, to, |x: $int, y: $int| x.min(y)),
                    Binary::Max => lanewise!(self, to, |x: $int, y: $int| x.max(y)),
                    Binary::And => lanewise!(self, to, |x: $int, y: $int| x & y),
                    Binary::Or => lanewise!(self, to, |x: $int, y: $int| x | y),
                    Binary::Xor => lanewise!(self, to, |x: $int, y: $int| x ^ y),
                    Binary::Eq => lanewise!(self, to, |x: $int, y: $int| -<$int>::from(x == y)),
                    _ => lanewise!(self, to, |x: $int, y: $int| -<$int>::from(x < y)),
                }
            };
        }
        match if matches!(function, Binary::And | Binary::Or | Binary::Xor) { lane.bits() } else { lane } {
            Lane::F32 => of_floats!(f32, i32),
            Lane::F64 => of_floats!(f64, i64),
            Lane::I32 => of_integers!(i32),
            Lane::I64 => of_integers!(i64),
        }
    }

    #[inline(always)]
    fn mul_add(&mut self, lane: Lane, to: usize, [x, y, z]: [usize; 3]) {
        match lane {
            Lane::F64 => lanewise!(self, to, |x: f64, y: f64, z: f64| if FUSES { x.mul_add(y, z) } else { x * y + z }),
            _ => lanewise!(self, to, |x: f32, y: f32, z: f32| if FUSES { x.mul_add(y, z) } else { x * y + z }),
        }
    }

    #[inline(always)]
    fn select(&mut self, lane: Lane, to: usize, [mask, x, y]: [usize; 3]) {
        match lane {
            Lane::I64 => lanewise!(self, to, |mask: u64, x: u64, y: u64| mask & x | !mask & y),
            _ => lanewise!(self, to, |mask: u32, x: u32, y: u32| mask & x | !mask & y),
        }
    }

    fn call(&mut self, call: Call, to: usize, x: usize, y: usize) {
        for at in 0..self.lanes {
            let [x, y] = from_fn(|side| self.blocks[[x, y][side]][at]);
            let (float, integer) = (Scalar::Float(f64::from_bits(x)), |bits: u64| Scalar::Int(bits.cast_signed()));
            self.blocks[to][at] = match call {
                Call::Function(function) => function.apply(float).as_f64().to_bits(),
                Call::RoundUp(data_type) => float.rounded_up(data_type).as_f64().to_bits(),
                Call::OfFloats(function) => function.apply(float, Scalar::Float(f64::from_bits(y))).as_f64().to_bits(),
                Call::OfIntegers(function) => function.apply(integer(x), integer(y)).as_i64().cast_unsigned(),
            };
        }
    }
}
