//! The code of a loop with reductions, in the shape that `loop/thread_group.cuh` expects.

use ferrodnn_ir::{Loop, Op, Store, ValueId};

use super::expression::value_type;
use super::vectorized::{POINT, Vectorized};
use crate::kernel::{KernelBuilder, append};

/// Defines `Reducers`, `for_each_reducer`, `fetch_row`, `fetch_point`, `visit` and `finish_row`.
pub(crate) fn define_passes(kernel: &mut KernelBuilder, rows: &Loop, code: &Vectorized) {
    let (body, passes, varies) = (&rows.body, rows.passes(), rows.varies_in_row());
    let code = &code.along_rows(rows.reduced[code.axis]);
    let holder = |value: ValueId| if varies[value] { "point" } else { "row" };
    let summed: Vec<_> = body.stores.iter().filter(|store| store.across_rows).collect();

    let (mut members, mut listings, mut visits) = (String::new(), String::new(), String::new());
    let mut reducer = 0;
    for (number, pass) in passes.iter().enumerate() {
        let mut uses = Vec::new();
        for &value in &pass.reductions {
            let Op::Reduce(reduction, term) = body.ops[value] else { unreachable!("a pass lists reductions") };
            append!(members, "  {reduction:?}<{}> v{value}[SLOTS];\n", value_type(body.type_of(value)));
            append!(listings, "  if constexpr (PASS == {number}) action(reducers.v{value}, {reducer});\n");
            uses.push((term, format!("reducers.v{value}[i % SLOTS].add(v{term});")));
            reducer += 1;
        }
        for (sum, store) in summed.iter().enumerate().filter(|(_, store)| pass.stores.contains(store)) {
            uses.push((store.value, format!("across[{sum}][i] += v{};", store.value)));
        }
        let stores: Vec<&Store> = pass.stores.iter().filter(|store| !store.across_rows).collect();
        append!(visits, "if constexpr (PASS == {number}) {{\n{}}}\n", code.statements(&stores, &uses, &holder));
    }
    let row_stores = code.statements(&rows.row_stores().collect::<Vec<_>>(), &[], &holder);

    code.declare(kernel);
    kernel.include("loop/reducers").constants("REDUCED", &rows.reduced).constant("PASSES", passes.len());
    kernel.constant("SLOTS", if code.is_along_rows { 1 } else { code.vector });
    kernel.code(&code.fetch("RowOperands", "fetch_row", |value| !varies[value]));
    kernel.code(&code.fetch("PointOperands", "fetch_point", |value| varies[value]));
    kernel.code(&format!(
        "struct Reducers {{\n{members}}};\n\
         template <int PASS, class Action> DEVICE void for_each_reducer(Reducers& reducers, Action action) {{\n\
         {listings}}}\n\
         template <int PASS> DEVICE void visit({POINT}, const RowOperands& row, const PointOperands& point,\n\
         Reducers& reducers, Real (*across)[VECTOR]) {{\n{visits}}}\n\
         DEVICE void finish_row({POINT}, const RowOperands& row, const Reducers& reducers) {{\n{row_stores}}}\n"
    ));
}
