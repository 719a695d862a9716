//! The C header.

use std::collections::BTreeSet;

use crate::abi::{Constant, ENUMS};
use crate::schema::Record;
use crate::{Graph, Tensor, ops};

/// `hipdnn_backend.h`, valid as C and as C++.
pub fn c_header() -> String {
    let mut enums: Vec<(&str, Vec<Constant>)> = ENUMS.iter().map(|&(name, members)| (name, members.to_vec())).collect();
    let mut add = |name: &'static str, members: &mut dyn Iterator<Item = Constant>| match enums
        .iter_mut()
        .find(|it| it.0 == name)
    {
        Some((_, known)) => known.extend(members),
        None => enums.push((name, members.collect())),
    };
    let fields = ops::tables().flat_map(|(schema, _)| schema.fields()).chain(Tensor::FIELDS).chain(Graph::FIELDS);
    add("hipdnnBackendAttributeName_t", &mut fields.map(|field| field.attribute));
    add("hipdnnBackendAttributeName_t", &mut ops::tables().map(|(_, table)| table.compute_type));
    add("hipdnnBackendDescriptorType_t", &mut ops::tables().map(|(_, table)| table.descriptor));
    add("hipdnnOperationType_ext_t", &mut ops::tables().map(|(_, table)| table.operation_type));
    for mode in super::modes().into_iter().filter(|mode| mode.is_hipdnns()) {
        add("hipdnnBackendAttributeType_t", &mut [mode.tag].into_iter());
        add(mode.c_type, &mut mode.members.iter().map(|member| member.c));
    }
    let enums: Vec<_> = enums.into_iter().map(|(name, members)| enumeration(name, members)).collect();
    include_str!("hipdnn_backend.h.in").replace("@ENUMS@\n", &enums.join("\n"))
}

fn enumeration(name: &str, members: Vec<Constant>) -> String {
    let members: BTreeSet<_> = members.into_iter().map(|member| (member.value, member.name)).collect();
    let lines: Vec<_> = members.into_iter().map(|(value, name)| format!("    {name} = {value}")).collect();
    format!("typedef enum {{\n{}\n}} {name};\n", lines.join(",\n"))
}
