#![no_main]

use ferrodnn_fuzz::{CPU, run_if_small};
use ferrodnn_graph::SavedPlan;

fn exercise(bytes: &[u8]) {
    // SAFETY: the CPU's engines take no machine code from a plan.
    unsafe { CPU.restore(bytes) }.iter().for_each(run_if_small);
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    exercise(bytes);
    // With its checksum mended, a damaged payload reaches the code behind that.
    let Ok(saved) = SavedPlan::read(bytes) else { return };
    let rest = saved.payload.get(8..).unwrap_or_default();
    let fnv1a = |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let payload = &[&rest.iter().fold(0xcbf2_9ce4_8422_2325, fnv1a).to_le_bytes(), rest].concat();
    exercise(&SavedPlan { payload, ..saved }.write());
});
