//! The Python package's typed and documented method for each operation.

use crate::ops::SCHEMAS;
use crate::schema::{Field, Kind, Mode, ModeSchema, OpSchema, Presence, Role};

const HEAD: &str = r#""""A method for each operation. Generated from the declarations by `ferrodnn schema python`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from ._tensor import DataTypeLike, Tensor
"#;

const CLASS: &str = r#"
class Operations:
    """A number in place of an input is a constant. `True` in place of an optional output asks for it.

    An integer in place of a list is a list of one, and a mode may leave out its `_fwd`.
    """

    __slots__ = ()

    def _add(self, function: str, ports: str, outputs: str, arguments: dict[str, Any]) -> Any:
        raise NotImplementedError
"#;

/// `python/ferrodnn/_operations.py`.
pub fn python_operations() -> String {
    let modes = super::modes().into_iter().filter(|mode| mode.name != crate::DataType::SCHEMA.name).map(literal);
    let results = SCHEMAS.iter().filter(|schema| outputs(schema).len() > 1).map(|schema| result_class(schema));
    let methods = SCHEMAS.iter().map(|schema| method(schema));
    let blocks = [HEAD.to_owned()].into_iter().chain(modes).chain(results).chain([CLASS.to_owned()]).chain(methods);
    blocks.collect::<Vec<_>>().join("\n")
}

fn literal(mode: &ModeSchema) -> String {
    let names = mode.members.iter().map(|member| member.json.to_lowercase());
    let names = names.flat_map(|name| [name.strip_suffix("_fwd").map(String::from), Some(name)]).flatten();
    let members: String = names.map(|name| format!("    \"{name}\",\n")).collect();
    format!("{} = Literal[\n{members}]\n", mode.name)
}

fn outputs(schema: &OpSchema) -> Vec<&'static Field> {
    schema.fields().filter(|field| field.role == Role::Output).collect()
}

fn result_class(schema: &OpSchema) -> String {
    let member = |field: &Field| {
        let optional = if field.presence == Presence::Optional { " | None" } else { "" };
        let hides_a_method = if field.name == "index" { "  # type: ignore[assignment]" } else { "" };
        format!("    {}: Tensor{optional}{hides_a_method}\n", field.name)
    };
    let members: String = outputs(schema).into_iter().map(member).collect();
    format!(
        "\nclass {}Outputs(NamedTuple):\n    \"\"\"What `{}` gives.\"\"\"\n\n{members}",
        schema.name, schema.function
    )
}

fn annotation(field: &Field) -> &'static str {
    match (field.kind, field.role) {
        (Kind::Tensor, Role::Input) => "Tensor | float",
        (Kind::Tensor, _) if field.presence == Presence::Optional => "Tensor | Literal[True]",
        (Kind::Tensor, _) => "Tensor",
        (Kind::Tensors, Role::Input) => "Sequence[Tensor | float]",
        (Kind::Tensors, _) => "Sequence[Tensor]",
        (Kind::Bool, _) => "bool",
        (Kind::I32 | Kind::I64, _) => "int",
        (Kind::F32, _) => "float",
        (Kind::I32s | Kind::I64s, _) => "Sequence[int] | int",
        (Kind::Text, _) => "str",
        (Kind::Bytes, _) => "bytes",
        (Kind::Mode(mode), _) if mode.name == crate::DataType::SCHEMA.name => "DataTypeLike",
        (Kind::Mode(mode), _) => mode.name,
    }
}

fn method(schema: &OpSchema) -> String {
    let described = |field: &Field| (field.name, annotation(field), field.doc.trim());
    let required: Vec<_> =
        schema.arguments.iter().flat_map(|&name| schema.fields().find(|it| it.name == name)).collect();
    let others = schema.fields().filter(|field| !schema.arguments.contains(&field.name));
    // Optional inputs are easy to mix up, so only those that have no better name than their place may go by position.
    let is_positional = |field: &&Field| {
        field.role == Role::Input && (matches!(field.name, "inputs" | "b" | "c") || field.name.starts_with("in_"))
    };
    let (inputs, keywords): (Vec<_>, Vec<_>) = others.partition(is_positional);
    let [required, inputs, mut keywords] =
        [required, inputs, keywords].map(|it| Vec::from_iter(it.into_iter().map(described)));
    if schema.fields().any(|field| field.name == "pre_padding") {
        keywords.push(("padding", "Sequence[int] | int", "The same padding before and after."));
    }
    keywords.push(("name", "str", "Any text."));
    keywords.push(("compute_data_type", "DataTypeLike", "The least precision of the arithmetic, if not the graph's."));

    let declare = |parameters: &[(&str, &str, &str)], default: &str| -> String {
        parameters.iter().map(|(name, annotation, _)| format!("        {name}: {annotation}{default},\n")).collect()
    };
    let optional = " | None = None";
    let signature =
        [declare(&required, ""), declare(&inputs, optional), "        *,\n".into(), declare(&keywords, optional)]
            .concat();
    let line = |line: &str| if line.is_empty() { "\n".into() } else { format!("        {}\n", line.trim()) };
    let doc: String = schema.doc.lines().map(line).collect();
    let all = required.iter().chain(&inputs).chain(&keywords);
    let arguments: String = all.map(|(name, _, doc)| format!("            {name}: {doc}\n")).collect();

    let names = |fields: Vec<&Field>| fields.iter().map(|field| field.name).collect::<Vec<_>>().join(" ");
    let ports = names(schema.fields().filter(|field| field.role != Role::Attribute).collect());
    let call = format!("self._add(\"{}\", \"{ports}\", \"{}\", locals())", schema.function, names(outputs(schema)));
    let (result, body) = match outputs(schema)[..] {
        [Field { kind: Kind::Tensors, .. }] => ("list[Tensor]".into(), format!("return list({call}[0])")),
        [_] => ("Tensor".into(), format!("result: Tensor = {call}[0]\n        return result")),
        _ => (format!("{}Outputs", schema.name), format!("return {}Outputs(*{call})", schema.name)),
    };
    let (function, doc) = (schema.function, doc.trim_start());
    format!(
        "    def {function}(\n        self,\n{signature}    ) -> {result}:\n        \"\"\"{doc}\n        Args:\n{arguments}        \"\"\"\n        {body}\n"
    )
}
