//! The kernels for AMD's GPUs, through the planner and hipRTC alone. `scripts/check-hip` runs this with one.

use ferrodnn_gpu::{Error, Isa, Plan, Preferences, Target};

use crate::{cases, check, compile};

const MI300X: Target = Target { isa: Isa::Gfx(0x942), multiprocessors: 304, shared_bytes: 64 << 10 };
const RX_7900_XTX: Target = Target { isa: Isa::Gfx(0x1100), multiprocessors: 48, shared_bytes: 64 << 10 };

/// A number in a code object's metadata, which is MessagePack.
fn metadata(binary: &[u8], key: &str) -> u32 {
    let at = binary.windows(key.len()).position(|bytes| bytes == key.as_bytes()).expect(key);
    match binary[at + key.len()..] {
        [number @ ..0x80, ..] | [0xcc, number, ..] => number.into(),
        [0xcd, high, low, ..] => u16::from_be_bytes([high, low]).into(),
        _ => u32::MAX,
    }
}

#[test]
fn every_family_compiles_for_gfx942_and_gfx1100_without_spills() {
    let each = |target| compile::sources(target, 2).into_values().flatten().map(move |source| (source, target));
    let all: Vec<_> = [MI300X, RX_7900_XTX].into_iter().flat_map(each).collect();
    if let Err(missing @ Error::NoCompiler { .. }) = all[0].0.compile(&MI300X) {
        return crate::skip(&missing);
    }
    check::in_parallel(all.iter(), |(source, target)| {
        let binary = source.compile(target).map_err(|error| format!("{}: {error}", target.isa))?;
        // An array that is not kept in registers shows in a thread's own memory, of which a few words may be set aside unused.
        match [".vgpr_spill_count", ".private_segment_fixed_size"].map(|key| metadata(&binary, key)) {
            [0, ..32] => Ok(()),
            [spills, bytes] => Err(format!("{} on {}: {spills} spills, {bytes} bytes", source.name, target.isa)),
        }
    });
    println!("compiled {} kernels", all.len());
}

#[test]
fn gemms_convolutions_and_attention_use_the_matrix_cores() {
    for (target, instruction) in [(MI300X, "MFMA"), (RX_7900_XTX, "WMMA")] {
        let all = (0..40).flat_map(|seed| [cases::matmul, cases::convolution, cases::attention].map(|draw| draw(seed)));
        let mut count = 0;
        for case in all.filter(|case| case.name.ends_with("half") || case.name.ends_with("bfloat16")) {
            let methods = Plan::new(&case.program, target, Preferences::default()).unwrap().methods().join(", ");
            assert!(!methods.contains("multiply-adds") && !methods.contains("mma"), "{}: {methods}", case.name);
            count += usize::from(methods.contains(instruction));
        }
        assert!(count >= 60, "{count} use {instruction}");
    }
}
