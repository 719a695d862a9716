//! Packing and unpacking, in memory.

use ferrodnn_graph::descriptor::InMemory;

// The C library's tests include the same checks.
include!("../common/descriptors.rs");

#[test]
fn every_field_of_every_operation_survives() {
    // Some finalize rules want fields that only make sense together, which the filled nodes lack.
    let packable = crate::graphs(15).filter(|graph| graph.validate().is_ok() || pack(&InMemory, graph).is_ok());
    let count = packable.inspect(|graph| check_round_trip(&InMemory, graph)).count();
    assert!(count > 17 * ferrodnn_graph::ops::SCHEMAS.len(), "only {count} graphs were packed");
}

#[test]
fn a_failing_backend_is_reported_with_operation_and_field() {
    check_failures(InMemory);
}
