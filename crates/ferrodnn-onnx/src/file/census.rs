//! Counts a file's fields before it is decoded, since two bytes of it can become hundreds in memory.

use ferrodnn_graph::{Error, Result, ensure, error};

use crate::limits;

pub const MALFORMED: &str = "it is cut off, damaged or no ONNX model";

/// The messages that hold others.
#[derive(Clone, Copy)]
enum Kind {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Tensor,
    ValueInfo,
    Type,
    TensorType,
    Leaf,
}

impl Kind {
    /// The message in a field, if it has lists to count.
    fn of_field(self, number: u64) -> Option<Self> {
        use Kind::*;
        Some(match (self, number) {
            (Model, 7) | (Attribute, 6) => Graph,
            (Model, 25) => Function,
            (Function, 7) | (Graph, 1) => Node,
            (Function, 11) | (Node, 5) => Attribute,
            (Graph, 5) | (Attribute, 5) => Tensor,
            (Graph, 11 | 12) => ValueInfo,
            (ValueInfo, 2) => Type,
            (Type, 1) => TensorType,
            (TensorType, 2) => Leaf,
            _ => return None,
        })
    }
}

pub fn check(file: &[u8]) -> Result<()> {
    let (mut open, mut fields) = (vec![(Kind::Model, file)], 0);
    while let Some((kind, mut rest)) = open.pop() {
        while !rest.is_empty() {
            let key = varint(&mut rest)?;
            let length = match key & 7 {
                0 => varint(&mut rest).map(|_| 0)?,
                1 => 8,
                2 => varint(&mut rest)?,
                5 => 4,
                _ => return Err(malformed()),
            };
            let content =
                usize::try_from(length).ok().and_then(|length| rest.split_off(..length)).ok_or_else(malformed)?;
            if key & 7 == 2 {
                open.extend(kind.of_field(key >> 3).map(|inner| (inner, content)));
                fields += 1;
                ensure!(
                    fields <= limits::FIELDS,
                    "it has more than the limit of {} strings, lists and messages",
                    limits::FIELDS
                );
            }
        }
    }
    Ok(())
}

fn varint(rest: &mut &[u8]) -> Result<u64> {
    prost::encoding::decode_varint(rest).map_err(|_| malformed())
}

fn malformed() -> Error {
    error!(Invalid, "{MALFORMED}")
}
