//! Packing and unpacking, in memory.

use ferrodnn_graph::descriptor::{Descriptor, InMemory};

// The C library's tests include the same checks.
include!("../common/descriptors.rs");

#[test]
fn every_field_of_every_operation_survives() {
    let count = Cell::new(0);
    crate::check_graphs(15, |graph| {
        // Some finalize rules want fields that only make sense together, which the filled nodes lack.
        if graph.validate().is_ok() || pack(&InMemory, graph).is_ok() {
            check_round_trip(&InMemory, graph);
            count.set(count.get() + 1);
        }
    });
    let least = (crate::seeds(15).count() + 2) * ferrodnn_graph::ops::SCHEMAS.len();
    assert!(count.get() > least, "only {} graphs were packed", count.get());
}

#[test]
fn a_failing_backend_is_reported_with_operation_and_field() {
    check_failures(InMemory);
}

/// A backend from before `HIPDNN_ATTR_TENSOR_RAGGED_OFFSET_MULTIPLIER`.
struct Older;

impl Older {
    fn knowing(attribute: i32) -> Result<InMemory> {
        if attribute == 1311 { Err(error!(Backend(status::NOT_SUPPORTED), "unknown")) } else { Ok(InMemory) }
    }
}

impl Backend for Older {
    type Descriptor = Descriptor;

    fn create(&self, kind: i32) -> Result<Descriptor> {
        InMemory.create(kind)
    }

    fn set(&self, target: &Descriptor, attribute: i32, tag: i32, new: Elements<&Descriptor>) -> Result<()> {
        Self::knowing(attribute)?.set(target, attribute, tag, new)
    }

    fn finalize(&self, target: &Descriptor) -> Result<()> {
        InMemory.finalize(target)
    }

    fn count(&self, source: &Descriptor, attribute: i32, tag: i32) -> Result<usize> {
        Self::knowing(attribute)?.count(source, attribute, tag)
    }

    fn get(&self, source: &Descriptor, attribute: i32, tag: i32, capacity: usize) -> Result<Elements<Descriptor>> {
        Self::knowing(attribute)?.get(source, attribute, tag, capacity)
    }
}

#[test]
fn an_older_backend_takes_every_graph_but_one_with_a_multiplier() {
    check_round_trip(&Older, &crate::files::ragged(1));
    check_round_trip(&InMemory, &crate::files::ragged(256));
    let refusal = pack(&Older, &crate::files::ragged(256)).err().unwrap();
    assert!(refusal.to_string().ends_with("ragged_offset_multiplier: unknown"), "{refusal}");
}
