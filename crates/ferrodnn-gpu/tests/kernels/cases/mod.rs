//! Seeded programs, with sizes on both sides of the kernels' tiles.

mod attention;
mod contractions;
mod ordered;

use std::collections::HashMap;

pub use attention::attention;
pub use contractions::{convolution, experts, long_rows, matmul, patches, quantized_matmul, siblings, weight_only};
use fastrand::Rng;
use ferrodnn_graph::{Domain, NoCustomOps, Sampler, ops::SCHEMAS};
use ferrodnn_ir::DataType::{BFloat16, Double, Float, Half};
use ferrodnn_ir::{DataType, Program, Reduction, Space, View, dense_strides};
pub use ordered::{scan, scatter, sort};

use crate::check::tolerance;

pub const FAMILIES: [fn(u64) -> Case; 12] = [
    graph,
    loops,
    matmul,
    quantized_matmul,
    experts,
    convolution,
    attention,
    siblings,
    scatter,
    sort,
    scan,
    weight_only,
];

pub struct Case {
    pub name: String,
    pub program: Program,
    /// What fills each input, by its buffer's number.
    pub domains: HashMap<usize, Domain>,
    pub tolerance: f64,
}

/// A case being drawn.
pub struct Draw {
    pub rng: Rng,
    pub program: Program,
    /// The type of most tensors.
    pub data_type: DataType,
    domains: HashMap<usize, Domain>,
}

impl Draw {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let data_type = [BFloat16, BFloat16, BFloat16, BFloat16, Half, Half, Float, Float, Double][rng.usize(..9)];
        Self { rng, program: Program::default(), data_type, domains: HashMap::new() }
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.rng.f64() < probability
    }

    /// Mostly dense with the axis `inner` contiguous; otherwise in any order, perhaps with gaps.
    pub fn strides(&mut self, dims: &[usize], inner: usize) -> Vec<usize> {
        let mut nesting: Vec<_> = (0..dims.len()).map(|axis| usize::from(axis != inner)).collect();
        if self.chance(0.85) {
            return dense_strides(dims, &nesting);
        }
        nesting.fill_with(|| self.rng.usize(..9));
        dense_strides(&dims.iter().map(|size| size + self.pick(&[0, 0, 1, 8])).collect::<Vec<_>>(), &nesting)
    }

    pub fn input(&mut self, dims: &[usize], inner: usize) -> View {
        let strides = self.strides(dims, inner);
        self.filled(self.data_type, dims, &strides, Domain::Between(-1.0, 1.0))
    }

    pub fn filled(&mut self, data_type: DataType, dims: &[usize], strides: &[usize], domain: Domain) -> View {
        let view = self.program.input("an input", data_type, dims, strides);
        self.domains.insert(view.buffer.index(), domain);
        view
    }

    pub fn integers(&mut self, values: Vec<i64>) -> View {
        self.filled(DataType::Int32, &[values.len()], &[1], Domain::Exactly(values))
    }

    pub fn output(&mut self, name: &str, dims: &[usize], inner: usize) -> View {
        let strides = self.strides(dims, inner);
        self.program.output(name, self.data_type, dims, &strides)
    }

    pub fn finish(self, name: String) -> Case {
        let Self { program, domains, data_type, .. } = self;
        Case { name: format!("{name} in {data_type}"), program, domains, tolerance: tolerance([data_type]) }
    }
}

/// A chain of the graph's operations.
pub fn graph(seed: u64) -> Case {
    let schemas: Vec<_> = SCHEMAS.iter().copied().filter(|schema| schema.function != "custom_op").collect();
    let mut rng = Rng::with_seed(seed);
    let others: Vec<_> = (0..rng.usize(..3)).map(|_| schemas[rng.usize(..schemas.len())]).collect();
    let chain = [&[schemas[seed as usize % schemas.len()]], &others[..]].concat();
    let graph = Sampler::chain(seed, chain.iter().copied()).validate().unwrap();
    let lowered = graph.lower(&NoCustomOps).unwrap();

    let mut domains = HashMap::new();
    for (id, domain) in graph.domains() {
        // Listed values follow the tensor's axes, and a buffer is filled in the order of memory.
        let domain = match (domain, graph.layout(id)) {
            (Domain::Exactly(values), layout) => {
                let (mut placed, mut values) = (vec![0; layout.span()], values.into_iter().cycle());
                layout.for_each_position(|position| placed[position] = values.next().unwrap());
                Domain::Exactly(placed)
            }
            (domain, _) => domain,
        };
        domains.insert(lowered.buffers[graph.operands().position(|own| own == id).unwrap()].index(), domain);
    }
    let types = graph.nodes().iter().flat_map(|node| node.op.outputs()).map(|id| graph.layout(id).data_type);
    let halves = graph.inputs().iter().map(|&id| graph.layout(id).data_type).filter(|data_type| data_type.bits() == 16);
    let computed = graph.nodes().iter().filter_map(|node| node.compute_data_type);
    let name = format!("{:?}", chain.iter().map(|schema| schema.function).collect::<Vec<_>>());
    Case { name, program: lowered.program, domains, tolerance: tolerance(types.chain(halves).chain(computed)) }
}

/// A norm along or across rows of any length, sometimes with a sum at right angles.
pub fn loops(seed: u64) -> Case {
    let mut draw = Draw::new(seed);
    let shapes = [[3, 40_000], [40_000, 8], [700, 768], [70, 4096], [9, 20_001], [5000, 33], [2000, 64], [1, 100_000]];
    let (dims, axis) = (draw.pick(&shapes), draw.rng.usize(..2));
    let axis = if dims[axis] < 8 { 1 - axis } else { axis };
    let only = |kept: usize| [0, 1].map(|axis| if axis == kept { dims[axis] } else { 1 });
    let (x, scale) = (draw.input(&dims, 1), draw.input(&only(axis), 1));

    let rows = Space::reducing(&dims, [axis]);
    let value = rows.load(&x);
    let normalized = match draw.rng.usize(..3) {
        0 => (value - value.mean()) * (value.variance() + 1e-5).rsqrt(),
        1 => (value - value.reduce(Reduction::Max)).exp() / (value - value.reduce(Reduction::Max)).exp().mean(),
        _ => value * (value * value).mean().rsqrt(),
    };
    rows.store(&draw.output("y", &dims, 1), normalized * rows.load(&scale));
    rows.store(&draw.output("size", &only(1 - axis), 1), value.abs().mean());
    draw.program.push_loop(rows);
    if dims[1 - axis] > 1 && dims[1 - axis] < 10_000 && draw.chance(0.5) {
        let across = Space::reducing(&dims, [1 - axis]);
        across.store(&draw.output("sums", &only(axis), 1), across.load(&x).abs().sum());
        draw.program.push_loop(across);
    }
    draw.finish(format!("a norm of {dims:?} along {axis}"))
}
