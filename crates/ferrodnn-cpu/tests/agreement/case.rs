//! A program with random layouts and inputs, and its comparison with the interpreter.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use fastrand::Rng;
use ferrodnn_cpu::{Cpu, Isa};
use ferrodnn_ir::{
    BufferId, CompileOptions, Control, DataType, Device, Executable, Interpreter, Program, Role, Scalar, View,
    for_each_index,
};

/// Fills outputs beforehand, so that a write to a gap or a missing one shows.
const UNTOUCHED: u8 = 0x5a;

/// Its shapes and options come from a list of choices, in which smaller numbers give a smaller or plainer case.
pub struct Case {
    choices: Vec<u16>,
    drawn: usize,
    /// For the elements of inputs.
    values: Rng,
    pub program: Program,
    /// The type of most tensors.
    pub data_type: DataType,
    /// How rarely its inputs are constants.
    pub constants_one_in: usize,
    /// The axis that most tensors have innermost, if they are not to lie at random.
    pub innermost: Option<usize>,
    inputs: HashMap<BufferId, Vec<u8>>,
    outputs: Vec<View>,
}

impl Case {
    pub fn new(seed: u64, choices: Vec<u16>) -> Self {
        let mut case = Self {
            choices,
            drawn: 0,
            values: Rng::with_seed(seed),
            program: Program::default(),
            data_type: DataType::Float,
            constants_one_in: 4,
            innermost: None,
            inputs: HashMap::new(),
            outputs: Vec::new(),
        };
        case.data_type = match case.among(0..=9) {
            0..6 => DataType::Float,
            6 => DataType::Double,
            7 => DataType::Half,
            _ => DataType::BFloat16,
        };
        case.program.begin_node("node", DataType::Float);
        case
    }

    /// The choices that it has used.
    pub fn drawn(&self) -> &[u16] {
        &self.choices[..self.drawn]
    }

    /// The next choice, from 0 to just below 1.
    fn fraction(&mut self) -> f64 {
        let choice = *self.choices.get(self.drawn).expect("there are choices enough for any case");
        self.drawn += 1;
        f64::from(choice) / 65536.0
    }

    pub fn among(&mut self, range: RangeInclusive<usize>) -> usize {
        range.start() + (self.fraction() * (range.end() - range.start() + 1) as f64) as usize
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.among(1..=count) == count
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.among(0..=choices.len() - 1)]
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for at in 0..items.len() {
            items.swap(at, self.among(at..=items.len() - 1));
        }
    }

    /// A size that is as likely to be small as large.
    pub fn size(&mut self, range: RangeInclusive<usize>) -> usize {
        let (least, most) = (*range.start() as f64, *range.end() as f64 + 1.0);
        (least * (most / least).powf(self.fraction())) as usize
    }

    /// Row-major, with the second axis innermost, or in any order; sometimes with gaps.
    fn strides(&mut self, dims: &[usize]) -> Vec<usize> {
        let mut order: Vec<usize> = (0..dims.len()).collect();
        match (self.among(0..=4), self.innermost.filter(|&axis| axis < dims.len())) {
            (0..4, Some(axis)) => order[axis..].rotate_left(1),
            (4, _) => self.shuffle(&mut order),
            (2 | 3, _) if dims.len() > 1 => order[1..].rotate_left(1),
            _ => {}
        }
        let (mut strides, mut step, has_gaps) = (vec![0; dims.len()], 1, self.one_in(5));
        for &axis in order.iter().rev() {
            strides[axis] = step + if has_gaps { self.among(0..=1) } else { 0 };
            step = strides[axis] * dims[axis];
        }
        strides
    }

    pub fn input(&mut self, dims: &[usize]) -> View {
        self.input_of(self.data_type, dims, |random| 2.0 * random.f64() - 1.0)
    }

    /// Its gaps hold NaN, where the type has one.
    pub fn input_of(&mut self, data_type: DataType, dims: &[usize], mut value: impl FnMut(&mut Rng) -> f64) -> View {
        let strides = self.strides(dims);
        let view = self.program.input("input", data_type, dims, &strides);
        let mut bytes = vec![0xff; data_type.bytes(view.span())];
        for_each_index(dims, |index| {
            Scalar::Float(value(&mut self.values)).write(data_type, &mut bytes, view.position(index))
        });
        self.inputs.insert(view.buffer, bytes);
        view
    }

    pub fn integers(&mut self, dims: &[usize], range: RangeInclusive<i64>) -> View {
        self.input_of(DataType::Int32, dims, |random| random.i64(range.clone()) as f64)
    }

    pub fn output(&mut self, dims: &[usize]) -> View {
        self.output_of(self.data_type, dims)
    }

    pub fn output_of(&mut self, data_type: DataType, dims: &[usize]) -> View {
        let strides = self.strides(dims);
        self.outputs.push(self.program.output("output", data_type, dims, &strides));
        self.outputs[self.outputs.len() - 1].clone()
    }

    pub fn temporary(&mut self, dims: &[usize]) -> View {
        let data_type = if self.data_type == DataType::Double { DataType::Double } else { DataType::Float };
        self.program.temporary("temporary", data_type, dims, &ferrodnn_ir::packed_strides(dims))
    }

    /// A view whose values reach an output: as they are, or through a bias along `axis`, a residual and a ReLU.
    pub fn with_epilogue(&mut self, dims: &[usize], axis: usize, produce: impl FnOnce(&mut Program, &View)) {
        let output = self.output(dims);
        if !self.one_in(2) {
            return produce(&mut self.program, &output);
        }
        let along: Vec<_> = (0..dims.len()).map(|at| if at == axis { dims[at] } else { 1 }).collect();
        let (sums, bias, residual) = (self.temporary(dims), self.input(&along), self.input(dims));
        produce(&mut self.program, &sums);
        let space = ferrodnn_ir::Space::new(dims);
        space.store(&output, (space.load(&sums) + space.load(&bias)).max(0.0) + space.load(&residual));
        self.program.push_loop(space);
    }

    /// The bytes of every buffer after a run, during which the inputs lie `skew` bytes from an aligned address.
    fn run(&self, executable: &dyn Executable, skew: usize) -> Vec<Vec<u8>> {
        let mut bytes = vec![Vec::new(); self.program.buffers().len()];
        self.inputs.iter().for_each(|(id, input)| bytes[id.index()] = [&vec![0; skew], &input[..]].concat());
        for (bytes, buffer) in
            bytes.iter_mut().zip(self.program.buffers()).filter(|(_, buffer)| buffer.role == Role::Output)
        {
            *bytes = vec![UNTOUCHED; buffer.data_type.bytes(buffer.len)];
        }
        let mut addresses: Vec<_> = bytes.iter_mut().map(|bytes| bytes.as_mut_ptr()).collect();
        self.inputs.keys().for_each(|id| addresses[id.index()] = addresses[id.index()].wrapping_add(skew));
        let mut workspace = vec![0xff; executable.workspace_size()];
        // SAFETY: every buffer is whole, apart from the others, and aligned by the allocator if it is written.
        unsafe { executable.run(&addresses, workspace.as_mut_ptr(), Control::default()) }.unwrap();
        self.inputs.keys().for_each(|id| drop(bytes[id.index()].drain(..skew)));
        bytes
    }

    /// The instruction sets that can make a difference, each with whether it emulates AMX.
    fn processors(&self) -> Vec<(Isa, bool)> {
        let has = |data_type| self.inputs.keys().any(|id| self.program.buffers()[id.index()].data_type == data_type);
        let has_bytes = has(DataType::Int8) || has(DataType::Uint8);
        let suits_tiles = has_bytes || has(DataType::BFloat16);
        let isas = Isa::available().filter(|isa| match isa {
            Isa::NeonDot => has_bytes,
            Isa::Amx => suits_tiles,
            _ => true,
        });
        let emulating = Isa::available().last().filter(|_| suits_tiles);
        isas.map(|isa| (isa, false)).chain(emulating.map(|isa| (isa, true))).collect()
    }

    /// Says which methods ran, or what differs.
    pub fn compare(&mut self) -> Result<Vec<String>, String> {
        let expected = self.run(&*Interpreter.compile(&self.program, &CompileOptions::default()).unwrap(), 1);
        let mut methods = Vec::new();
        for (isa, emulates_amx) in self.processors() {
            let (threads, cache) = (self.pick(&[1, 2, 3, 7]), self.pick(&[1 << 20, 64 << 10, 16 << 10]));
            let variants = ferrodnn_ir::Variants::All(self.pick(&[0, 0, 3, 3, 1, 2]));
            let is_interpreted = self.one_in(6);
            let (has_constants, workspace_limit) =
                (self.one_in(self.constants_one_in), self.one_in(8).then_some(100_000));
            let constants = self
                .inputs
                .iter()
                .filter(|_| has_constants)
                .map(|(&id, bytes)| (id, ferrodnn_ir::Digest::of(bytes)))
                .collect();
            let options = CompileOptions { constants, workspace_limit, variants, ..CompileOptions::default() };
            let cpu = Cpu::new(isa, threads).with_cache(cache);
            let cpu = if is_interpreted { cpu.without_emitted_code() } else { cpu };
            let cpu = if emulates_amx { cpu.with_emulated_amx() } else { cpu };
            let executable = cpu.compile(&self.program, &options).unwrap();
            let reports: Vec<_> =
                (0..executable.program().kernels().len()).map(|at| executable.report(at).method).collect();
            let got = self.run(&*executable, 0);
            if got != self.run(&*executable, 1) {
                return Err(format!("two runs differ with {reports:?}"));
            }
            for view in &self.outputs {
                if let Err(difference) = agree(view, &got[view.buffer.index()], &expected[view.buffer.index()]) {
                    return Err(format!("{difference} of {view:?} with {reports:?}"));
                }
            }
            methods.extend(reports);
        }
        Ok(methods)
    }
}

/// Elements may differ by a step of their type, and by the rounding of sums as large as the typical one.
fn agree(view: &View, got: &[u8], expected: &[u8]) -> Result<(), String> {
    let (step, noise) = match view.data_type {
        DataType::Double => (0.0, 1e-12),
        DataType::Float => (0.0, 2e-5),
        DataType::Half => (2f64.powi(-10), 2e-5),
        DataType::BFloat16 => (2f64.powi(-7), 2e-5),
        _ => (0.0, 0.0),
    };
    let (read, untouched) = (|bytes, at| Scalar::read(view.data_type, bytes, at).as_f64(), [UNTOUCHED; 8]);
    let is_ordinary = |value: &f64| value.abs() < 1e9 && *value != read(&untouched, 0);
    let squares: Vec<f64> =
        (0..view.span()).map(|at| read(expected, at)).filter(is_ordinary).map(|value| value * value).collect();
    let typical = (squares.iter().sum::<f64>() / squares.len().max(1) as f64).sqrt().max(1.0);
    let mut pairs = (0..view.span()).map(|at| (at, read(got, at), read(expected, at)));
    let is_near = |a: f64, b: f64| {
        a == b
            || (a.is_nan() && b.is_nan())
            || (b.is_finite() && (a - b).abs() <= step * b.abs() + noise * (typical + b.abs()))
    };
    pairs.find(|&(_, a, b)| !is_near(a, b)).map_or(Ok(()), |(at, a, b)| Err(format!("{a} is not {b} at element {at}")))
}
