//! Graphs with absurd numbers in them are planned or refused, and never a panic or an overflow.

use ferrodnn::Graph;
use ferrodnn::ops::SCHEMAS;
use serde_json::Value;

use crate::cpu;

const EXTREMES: [i64; 9] = [i64::MIN, -1, 0, 1, 1 << 16, i32::MAX as i64, 1 << 32, 1 << 44, i64::MAX];

/// Visits each integer that is no uid.
fn for_each_integer(value: &mut Value, visit: &mut impl FnMut(&mut Value)) {
    match value {
        Value::Number(number) if number.is_i64() => visit(value),
        Value::Array(list) => list.iter_mut().for_each(|value| for_each_integer(value, visit)),
        Value::Object(fields) => {
            let fields = fields.iter_mut().filter(|(key, _)| !key.contains("uid") && !key.contains("version"));
            fields.for_each(|(_, value)| for_each_integer(value, visit));
        }
        _ => {}
    }
}

#[test]
fn extreme_sizes_strides_and_attributes() {
    let (handle, mut planned, mut panics) = (cpu(), 0, Vec::new());
    for (schema, seed) in SCHEMAS.iter().flat_map(|schema| (0..150).map(move |seed| (schema, seed))) {
        let mut json: Value = serde_json::from_str(&schema.sample(seed).to_json().unwrap()).unwrap();
        let (mut rng, mut all) = (fastrand::Rng::with_seed(seed), Vec::new());
        for_each_integer(&mut json, &mut |value| all.push(value.clone()));
        // Changing a size wherever it occurs, and inferring the strides anew, often keeps the graph valid.
        let (old, new, is_everywhere) =
            (&all[rng.usize(..all.len())], EXTREMES[rng.usize(..EXTREMES.len())], rng.bool());
        for_each_integer(&mut json, &mut |value| {
            if value == old && (is_everywhere || rng.usize(..4) == 0) {
                *value = new.into();
            }
        });
        let Ok(mut graph) = Graph::from_json(&json.to_string()) else { continue };
        let results: Vec<_> = graph.nodes().iter().flat_map(|node| node.op.outputs()).collect();
        for id in graph.tensors() {
            graph[id].strides.retain(|_| !is_everywhere);
            graph[id].dims.retain(|_| seed % 2 == 0 || !results.contains(&id));
        }
        match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| handle.build(&graph))) {
            Ok(outcome) => planned += usize::from(outcome.is_ok()),
            Err(_) => panics.push(format!("{} {seed} with {new} for {old}", schema.function)),
        }
    }
    assert!(panics.is_empty() && planned > 500, "{planned} were planned, and these panicked: {panics:#?}");
}
