//! Holds tables of functions against AMD's own headers, which `FERRODNN_HIP_INCLUDE` finds.

use std::io::Write;
use std::process::{Command, Stdio};

/// Two types are passed alike if both are values of one size, or pointers to such, or if one points at raw bytes.
const ALIKE: &str = "
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <type_traits>
template <class Ours, class Theirs> constexpr bool alike() {
  if constexpr (std::is_pointer_v<Ours> && !std::is_pointer_v<Theirs>) return false;
  else if constexpr (!std::is_pointer_v<Ours>)
    return sizeof(Ours) == sizeof(Theirs) && std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
  else if constexpr (std::is_void_v<std::remove_pointer_t<Ours>>) return true;
  else return alike<std::remove_pointer_t<Ours>, std::remove_cv_t<std::remove_pointer_t<Theirs>>>();
}
template <class... Ours, class Status, class... Theirs> constexpr bool takes(Status (*)(Theirs...)) {
  return sizeof(Status) == sizeof(int) && (alike<Ours, Theirs>() && ...);
}
";

fn c_type(rust: &str) -> String {
    let pointee = ["*mut", "*const"].into_iter().find_map(|prefix| rust.strip_prefix(prefix)).map(str::trim);
    match (pointee, rust) {
        (Some("c_void" | "u8"), _) | (None, "Handle" | "Program") => "void*".into(),
        (Some(pointee), _) => c_type(pointee) + "*",
        (None, "c_char" | "u8") => "char".into(),
        (None, "c_int" | "c_uint") => "int".into(),
        (None, "u64" | "usize") => "long".into(),
        (None, "f32") => "float".into(),
        (None, _) if rust.contains("fn") => "void*".into(),
        (None, _) => panic!("{rust} has no type in C here"),
    }
}

/// Compiles assertions that the header declares these functions, and gives these expressions these values.
pub(super) fn check(header: &str, functions: &[(&str, &[&str])], numbers: &[(&str, usize)]) {
    let Some(directory) = super::library::variable("FERRODNN_HIP_INCLUDE").filter(|it| it.join(header).exists()) else {
        return drop(writeln!(std::io::stderr(), "SKIPPED {header}: it is not under FERRODNN_HIP_INCLUDE"));
    };
    let takes = |(name, parameters): &(&str, &[&str])| {
        format!("takes<{}>({name})", Vec::from_iter(parameters.iter().map(|rust| c_type(rust))).join(", "))
    };
    let claims = functions.iter().map(takes).chain(numbers.iter().map(|(name, value)| format!("{name} == {value}")));
    let assertions: String = claims.map(|claim| format!("static_assert({claim});\n")).collect();
    // Read as C, the header has none of the overloads that would leave a function's name ambiguous.
    let source = format!("{ALIKE}#undef __cplusplus\n#include <{header}>\n{assertions}");
    let mut compiler = Command::new("g++");
    compiler.args(["-std=c++20", "-fsyntax-only", "-w", "-D__HIP_PLATFORM_AMD__", "-xc++", "-", "-I"]).arg(directory);
    let mut child = compiler.stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    assert!(child.wait().unwrap().success(), "{assertions}");
}
