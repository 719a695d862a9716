//! The operation reference.

use crate::ops;
use crate::schema::{Field, Kind, Mode, ModeSchema, OpSchema, Presence, Role, Storage};

const INTRODUCTION: &str = "\
# Operations

Generated from the declarations by `ferrodnn schema markdown`. Dims are in logical order whatever the layout, and a
scalar is a tensor of one element. Operations and fields have the same names in Rust and Python. A mode that files spell
`CROSS_CORRELATION` is `CrossCorrelation` in Rust and `\"cross_correlation\"` in Python.

In the builders, `padding` sets both `pre_padding` and `post_padding`. Padding defaults to none and other steps to 1,
except that a pooling's stride defaults to its window.
";

/// A Markdown page of every operation and enum. `support` says what the engines make of an operation.
pub fn operation_reference(support: impl Fn(&OpSchema) -> String) -> String {
    let links: Vec<_> = ops::SCHEMAS.iter().map(|schema| format!("[`{0}`](#{0})", schema.function)).collect();
    let mut blocks = vec![INTRODUCTION.to_owned(), links.join(" ·\n") + "\n"];
    blocks.extend(ops::SCHEMAS.iter().flat_map(|schema| [operation(schema), support(schema)]));
    let modes = super::modes().into_iter().filter(|mode| mode.name != crate::DataType::SCHEMA.name);
    blocks.extend(modes.map(enumeration));
    blocks.join("\n")
}

fn operation(schema: &OpSchema) -> String {
    let doc: String = schema.doc.lines().map(|line| format!("{}\n", line.strip_prefix(' ').unwrap_or(line))).collect();
    let storage = match &schema.storage {
        Storage::Table(table) => format!("`{}` in files, `{}` in C", table.name, table.descriptor.name),
        Storage::Custom { id, json } => {
            let in_json = json.map(|(name, _)| format!("`{name}` in JSON, and elsewhere as ")).unwrap_or_default();
            format!("{in_json}the custom operation `{id}`, with a JSON object of its attributes as payload")
        }
    };
    let rows: String = schema.fields().map(row).collect();
    let head = "| Field | Kind | Meaning | C attribute `HIPDNN_ATTR_…` |\n|---|---|---|---|\n";
    format!("## {}\n\n{doc}\nStored as {storage}.\n\n{head}{rows}", schema.function)
}

fn row(field: &Field) -> String {
    let kind = match (field.role, field.kind) {
        (Role::Input, Kind::Tensors) => "inputs".to_owned(),
        (Role::Output, Kind::Tensors) => "outputs".to_owned(),
        (Role::Input, _) => "input".to_owned(),
        (Role::Output, _) => "output".to_owned(),
        (_, Kind::Mode(mode)) if mode.name == crate::DataType::SCHEMA.name => "data type".to_owned(),
        (_, Kind::Mode(mode)) => format!("[{}](#{})", mode.name, mode.name.to_lowercase()),
        (_, Kind::I32s | Kind::I64s) => "integers".to_owned(),
        (_, kind) => format!("{kind:?}").to_lowercase(),
    };
    let optional = if field.presence == Presence::Optional { ", optional" } else { "" };
    let attribute =
        field.attribute.name.strip_prefix("HIPDNN_ATTR_").map(|name| format!("`{name}`")).unwrap_or_default();
    format!("| `{}` | {kind}{optional} | {} | {attribute} |\n", field.name, cell(field.doc))
}

fn enumeration(mode: &ModeSchema) -> String {
    let row = |member: &crate::schema::Member| {
        let in_c = if mode.is_hipdnns() { format!(" `{}` |", member.c.name) } else { String::new() };
        format!("| `{}` | {} |{in_c}\n", mode.json_case(member.json), cell(member.doc))
    };
    let rows: String = mode.members.iter().map(row).collect();
    let head =
        if mode.is_hipdnns() { "| Name | Meaning | In C |\n|---|---|---|" } else { "| Name | Meaning |\n|---|---|" };
    format!("## {}\n\n{head}\n{rows}", mode.name)
}

fn cell(doc: &str) -> String {
    doc.trim().replace('|', "\\|")
}
