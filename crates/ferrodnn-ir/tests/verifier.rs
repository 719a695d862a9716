//! The verifier names what is wrong with a program.

use ferrodnn_ir::{Binary, DataType, Kernel, Loop, Op, Primitive, Program, Reduction, Space, Type};

/// What the verifier says of `y = exp(x)` after a change.
fn verdict(change: impl FnOnce(&mut Vec<Kernel>)) -> String {
    let mut program = Program::default();
    let (x, y) = (program.input("x", DataType::Float, &[4], &[1]), program.output("y", DataType::Float, &[4], &[1]));
    program.begin_node("exp", DataType::Float);
    let space = Space::new(&[4]);
    space.store(&y, space.load(&x).exp());
    program.push_loop(space);
    assert_eq!(program.verify(), Ok(()));

    let mut kernels = program.kernels().to_vec();
    change(&mut kernels);
    let broken = program.with_kernels(kernels);
    assert!(broken.to_string().lines().count() <= 10, "a broken program prints too");
    broken.verify().unwrap_err()
}

fn in_loop(change: impl FnOnce(&mut Loop)) -> String {
    verdict(|kernels| {
        let Primitive::Loop(kernel) = &mut kernels[0].primitive else { unreachable!() };
        change(kernel)
    })
}

#[test]
fn each_broken_rule_is_named() {
    let verdicts = [
        verdict(Vec::clear),
        verdict(|kernels| kernels.push(kernels[0].clone())),
        in_loop(|kernel| kernel.body.ops[0] = Op::Load(kernel.body.stores[0].view.clone())),
        in_loop(|kernel| kernel.body.stores[0].view.offset = 1),
        in_loop(|kernel| kernel.body.stores[0].view.strides[0] = 0),
        in_loop(|kernel| kernel.body.ops[1] = Op::Binary(Binary::Add, 0, 1)),
        in_loop(|kernel| kernel.body.ops[1] = Op::Binary(Binary::And, 0, 0)),
        in_loop(|kernel| kernel.body.ops[1] = Op::Binary(Binary::Lt, 0, 0)),
        in_loop(|kernel| kernel.body.ops[1] = Op::Accumulator(Type::F32, 0)),
        in_loop(|kernel| kernel.body.ops[1] = Op::Reduce(Reduction::Sum, 0)),
    ];
    insta::assert_snapshot!(verdicts.join("\n"));
}
