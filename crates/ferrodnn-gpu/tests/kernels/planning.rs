//! What the planner promises, which needs neither a GPU nor a compiler.

use ferrodnn_gpu::Isa::{Gfx, Sm};
use ferrodnn_gpu::{Plan, Preferences, Target};
use ferrodnn_ir::DataType::{self, BFloat16, Float};
use ferrodnn_ir::{
    AttentionPass, Convolution, Direction, Form, Kernel, Primitive, Program, Sequence, Slide, Space, Tf32, Variants,
    View, dense_strides, packed_strides,
};

use crate::cases;

/// A channels-last 3×3 convolution that keeps its size and its channels.
fn convolution(direction: Direction, data_type: DataType, [batch, size, channels, groups]: [usize; 4]) -> Program {
    let (mut program, image) = (Program::default(), [batch, channels, size, size]);
    let filter = [channels, channels / groups, 3, 3];
    let [a, b, result] = if direction == Direction::Wgrad { [image, image, filter] } else { [image, filter, image] };
    let strides = |dims: &[usize]| dense_strides(dims, &[1, 0, 1, 1]);
    let [a, b] = [a, b].map(|dims| program.input("an operand", data_type, &dims, &strides(&dims)));
    let result = program.output("the result", data_type, &result, &strides(&result));
    let slides = vec![Slide { stride: 1, dilation: 1, padding: 1 }; 2];
    program.push_contraction(
        Form::Convolution(Convolution { direction, slides, groups, flipped: false }),
        &a,
        &b,
        &result,
    );
    program
}

fn plan(program: &Program) -> Plan {
    Plan::new(program, Target::H100, Preferences::default()).unwrap()
}

#[test]
fn a_new_batch_or_image_size_needs_no_new_kernel() {
    for (data_type, groups) in [(BFloat16, 1), (Float, 1), (BFloat16, 32)] {
        let [first, others @ ..] = [[128, 56], [160, 56], [128, 112]]
            .map(|[batch, size]| plan(&convolution(Direction::Fprop, data_type, [batch, size, 128, groups])));
        for other in others {
            assert!(other.sources().eq(first.sources()), "{:?} and {:?}", first.methods(), other.methods());
        }
    }
}

#[test]
fn each_kind_of_convolution_gets_its_own_kernel() {
    for direction in [Direction::Fprop, Direction::Dgrad, Direction::Wgrad] {
        let kinds = [
            (BFloat16, 1, "wgmma"),
            (BFloat16, 32, "wgmma"),
            (BFloat16, 128, "depthwise"),
            (Float, 1, "multiply-adds in float"),
        ];
        for (data_type, groups, wanted) in kinds {
            let method = &plan(&convolution(direction, data_type, [32, 28, 128, groups])).methods()[0];
            assert!(method.contains(wanted), "{direction:?} in {groups} groups of {data_type}: {method}");
        }
    }
}

#[test]
fn each_kernel_takes_its_own_variant() {
    let mut program = convolution(Direction::Fprop, BFloat16, [32, 28, 128, 1]);
    let [a, b] = ["a", "b"].map(|name| program.input(name, Float, &[512, 512], &[512, 1]));
    let [c, copy] = ["c", "copy"].map(|name| program.output(name, Float, &[512, 512], &[512, 1]));
    let x = program.input("x", Float, &[512, 512], &[512, 1]);
    program.push_matmul(&a, &b, &c);
    program.push_copy(&x, &copy);
    assert_eq!(plan(&program).alternatives(), [11, 11, 0]);

    let methods = |variants| {
        Plan::new(&program, Target::H100, Preferences { variants, ..Preferences::default() }).unwrap().methods()
    };
    let [best, third, fourth] = [0, 2, 3].map(|variant| methods(Variants::All(variant)));
    assert!(fourth[0] != best[0] && third[1] != best[1] && third[1] != fourth[1]);
    assert_eq!(methods(Variants::Each(vec![3, 2, 9])), [&*fourth[0], &third[1], &best[2]]);
}

#[test]
fn a_gated_unit_is_one_kernel_at_every_size() {
    for [m, k, n] in [[1, 4096, 14336], [300, 768, 3072], [8192, 2048, 5632], [65536, 8192, 28672]] {
        let mut program = Program::default();
        let (x, y) = (program.input("x", BFloat16, &[m, k], &[k, 1]), program.output("y", BFloat16, &[m, n], &[n, 1]));
        let [gate, up] = ["gate", "up"].map(|name| {
            let weights = program.input(name, BFloat16, &[k, n], &[1, k]);
            let result = program.temporary(name, Float, &[m, n], &[n, 1]);
            program.push_matmul(&x, &weights, &result);
            result
        });
        let space = Space::new(&[m, n]);
        space.store(&y, space.load(&gate).sigmoid() * space.load(&up));
        program.push_loop(space);
        assert_eq!(plan(&program).methods().len(), 1, "{m}×{k}×{n}");
    }
}

#[test]
fn tf32_needs_both_permission_and_ampere() {
    let program = convolution(Direction::Fprop, Float, [32, 28, 128, 1]);
    for (capability, allow_tf32, wanted) in [(90, true, true), (80, true, true), (90, false, false), (75, true, false)]
    {
        let preferences =
            Preferences { tf32: Tf32 { matmuls: !allow_tf32, convolutions: allow_tf32 }, ..Preferences::default() };
        let plan = Plan::new(&program, Target { isa: Sm(capability), ..Target::H100 }, preferences).unwrap();
        assert_eq!(plan.rounds_to_tf32(), wanted, "{capability}: {:?}", plan.methods());
        assert_eq!(plan.methods()[0].contains("wgmma"), wanted && capability == 90);
    }
}

#[test]
fn a_few_rows_stream_their_weights_in_one_launch() {
    for [m, k, n] in [[1, 2048, 512], [5, 11008, 4096], [32, 576, 576]] {
        let mut program = Program::default();
        let (x, y) = (program.input("x", BFloat16, &[m, k], &[k, 1]), program.output("y", BFloat16, &[m, n], &[n, 1]));
        let weights = program.input("weights", BFloat16, &[k, n], &[1, k]);
        program.push_matmul(&x, &weights, &y);
        assert_eq!(Vec::from_iter(plan(&program).sources().map(|source| &*source.name)), ["gemm_skinny"]);
    }
}

#[test]
fn a_few_rows_never_expand_their_integer_weights() {
    let [m, k, n, block] = [4, 2048, 512, 64];
    for narrow in [DataType::Int4, DataType::Int8] {
        let mut program = Program::default();
        let (x, y) = (program.input("x", BFloat16, &[m, k], &[k, 1]), program.output("y", BFloat16, &[m, n], &[n, 1]));
        let codes = program.input("codes", narrow, &[k, n], &[1, k]);
        let scales = program.input("scales", BFloat16, &[k / block, n], &[n, 1]);
        let (space, weights) = (Space::new(&[k, n]), program.temporary("weights", BFloat16, &[k, n], &[1, k]));
        space.store(&weights, space.load(&codes) * space.load_blocks(&scales, &[block, 1]));
        program.push_loop(space);
        program.push_matmul(&x, &weights, &y);
        assert_eq!(Vec::from_iter(plan(&program).sources().map(|source| &*source.name)), ["gemm_skinny"]);
    }
}

#[test]
fn a_vocabulary_that_is_not_aligned_needs_no_copy() {
    let (mut program, [m, words, n]) = (Program::default(), [4096, 50257, 768]);
    let (logits, weights) = (
        program.input("logits", BFloat16, &[m, words], &[words, 1]),
        program.input("weights", BFloat16, &[words, n], &[n, 1]),
    );
    let (gradient, space) =
        (program.temporary("gradient", BFloat16, &[m, words], &[words, 1]), Space::new(&[m, words]));
    space.store(&gradient, space.load(&logits).exp());
    program.push_loop(space);
    let dx = program.output("dx", BFloat16, &[m, n], &[n, 1]);
    program.push_matmul(&gradient, &weights, &dx);
    assert!(plan(&program).sources().all(|source| source.name != "repack"), "{:?}", plan(&program).methods());
}

#[test]
fn layers_that_share_a_mask_share_its_summary() {
    let masked = (0..).map(cases::attention).find_map(|case| match case.program.kernels() {
        [Kernel { primitive: Primitive::Attention(attention), .. }] if attention.mask.is_some() => {
            Some((case.program.clone(), attention.clone()))
        }
        _ => None,
    });
    let (mut program, mut second) = masked.unwrap();
    assert_eq!(plan(&program).methods().len(), 2);
    let View { dims, data_type, .. } = second.sequences().1[0].view.clone();
    let o = Sequence::dense(&program.output("another o", data_type, &dims, &packed_strides(&dims)));
    second.pass = AttentionPass::Forward { o, stats: None, max: None, sum_exp: None };
    program.push(Primitive::Attention(second));
    assert_eq!(plan(&program).methods().len(), 3);
}

#[test]
fn every_case_has_a_plan_on_every_card_at_every_rank() {
    for (seed, draw) in (0..150).flat_map(|seed| cases::FAMILIES.map(|draw| (seed, draw))) {
        let (case, seed) = (draw(seed), seed as usize);
        let target = match [Sm(90), Sm(80), Sm(90), Sm(75), Sm(0), Gfx(0x942), Gfx(0x1100), Gfx(0x1030)][seed % 8] {
            Sm(90) => Target::H100,
            isa => Target { isa, multiprocessors: 40, shared_bytes: 64 << 10 },
        };
        let preferences = Preferences {
            variants: Variants::All(seed % 7),
            scratch_limit: (seed % 3 == 0).then_some(0),
            tf32: if seed % 2 == 0 { Tf32::ALL } else { Tf32::default() },
            allow_unordered_sums: seed % 5 < 2,
        };
        let plan = Plan::new(&case.program, target, preferences)
            .unwrap_or_else(|declined| panic!("{}: {declined}", case.name));
        assert_ne!(plan.sources().count(), 0, "{}", case.name);
    }
}
