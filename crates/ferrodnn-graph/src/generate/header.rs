//! The C header.

use std::collections::{BTreeMap, BTreeSet};

use crate::abi::{Constant, ENUMS, VERSION};
use crate::schema::Record;
use crate::{Graph, Tensor, ops};

/// hipDNN's headers, as `Hipdnn<name>.h`, other than those of the operations' enums.
const HEADERS: [&str; 12] = [
    "BackendAttributeName",
    "BackendAttributeType",
    "BackendBehaviorNote",
    "BackendCallbackTypes",
    "BackendDescriptorType",
    "BackendFlatbufferData",
    "BackendHeuristicType",
    "BackendLimits",
    "BackendPluginLoadingMode",
    "BackendPluginUnloadingMode",
    "OperationType",
    "Status",
];

/// `hipdnn_backend.h`, valid as C and as C++.
pub fn c_header() -> String {
    let mut enums = enums();
    let mut guarded = |name| members(&enums.remove(name).expect("the ABI lists it"));
    let (severities, notes) = (guarded("hipdnnSeverity_t"), guarded("hipdnnBackendBehaviorNote_t"));
    let others = enums.iter().map(|(name, own)| format!("typedef enum {{\n{}\n}} {name};\n", members(own)));
    include_str!("hipdnn_backend.h.in")
        .replace("@VERSION@", VERSION.to_string_lossy().trim_end_matches(".ferrodnn"))
        .replace("@SEVERITIES@", &severities)
        .replace("@BEHAVIOR_NOTES@", &notes)
        .replace("@ENUMS@\n", &Vec::from_iter(others).join("\n"))
}

/// The files among which hipDNN divides what [`c_header`] declares.
pub fn c_header_names() -> BTreeSet<String> {
    let modes = super::modes().into_iter().filter(|mode| mode.is_hipdnns());
    let of_modes = modes.map(|mode| mode.c_type.trim_start_matches("hipdnn").trim_end_matches("_t"));
    let parts = HEADERS.into_iter().chain(of_modes).map(|name| format!("Hipdnn{name}.h"));
    parts.chain(["hipdnn_backend.h", "hipdnn_backend_export.h"].map(String::from)).collect()
}

/// Each C type with all its members.
fn enums() -> BTreeMap<&'static str, Vec<Constant>> {
    let mut enums = BTreeMap::from_iter(ENUMS.iter().map(|&(name, members)| (name, members.to_vec())));
    let mut add = |name, members: &mut dyn Iterator<Item = Constant>| enums.entry(name).or_default().extend(members);
    let fields = ops::tables().flat_map(|(schema, _)| schema.fields()).chain(Tensor::FIELDS).chain(Graph::FIELDS);
    add("hipdnnBackendAttributeName_t", &mut fields.map(|field| field.attribute));
    add("hipdnnBackendAttributeName_t", &mut ops::tables().map(|(_, table)| table.compute_type));
    add("hipdnnBackendDescriptorType_t", &mut ops::tables().map(|(_, table)| table.descriptor));
    add("hipdnnOperationType_ext_t", &mut ops::tables().map(|(_, table)| table.operation_type));
    for mode in super::modes().into_iter().filter(|mode| mode.is_hipdnns()) {
        add("hipdnnBackendAttributeType_t", &mut [mode.tag].into_iter());
        add(mode.c_type, &mut mode.members.iter().map(|member| member.c));
    }
    enums
}

fn members(members: &[Constant]) -> String {
    let members = BTreeSet::from_iter(members.iter().map(|member| (member.value, member.name)));
    Vec::from_iter(members.into_iter().map(|(value, name)| format!("    {name} = {value}"))).join(",\n")
}
