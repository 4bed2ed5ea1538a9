//! The file that Inductor wrote a kernel into, and the operators that it fused, from the comments there.

use crate::model::{Finding, KernelOwner, symbol};
use crate::text::{clip, printable, regex};
use std::path::Path;

const LARGEST_FILE: u64 = 64 << 20;
const MOST_OPERATORS: usize = 32;

pub fn attach(finding: &mut Finding, cwd: &Path) {
    if finding.attribution.owner != Some(KernelOwner::Generated) {
        return;
    }
    let record = &finding.record;
    let kernel = record
        .kernel
        .as_deref()
        .map(symbol::base)
        .unwrap_or_default();
    // The kernel's own file comes first. The comments are in the one that calls it, which is on the host stack.
    for frame in record.device_stack.iter().chain(&record.host_stack) {
        let Some(source) = &frame.source else {
            continue;
        };
        let Some(code) = generated_code(&cwd.join(&source.file)) else {
            continue;
        };
        finding
            .attribution
            .generated_file
            .get_or_insert_with(|| source.file.clone());
        if let Some(fused) = fused_operators(&code, &kernel) {
            finding.attribution.fused = fused;
            return;
        }
    }
}

/// The path comes from a log, so only a file that is named as Inductor names them is opened.
fn generated_code(path: &Path) -> Option<String> {
    if !regex!(r"^c[a-z0-9]{40,}\.py$").is_match(path.file_name()?.to_str()?) {
        return None;
    }
    let about = path.metadata().ok()?;
    if !about.is_file() || about.len() > LARGEST_FILE {
        return None;
    }
    std::fs::read_to_string(path).ok()
}

/// From the last such comment before the kernel is defined.
fn fused_operators(code: &str, kernel: &str) -> Option<Vec<String>> {
    let definition = code.find(&format!("\n{kernel} = async_compile."))?;
    let before = &code[..definition];
    // An earlier kernel's comment does not count.
    let own_start = before.rfind(" = async_compile.").unwrap_or(0);
    let (_, list) = before[own_start..].rsplit_once("Original ATen: [")?;
    let names = list
        .split_once(']')?
        .0
        .split(", ")
        .filter(|name| !name.is_empty());
    Some(
        names
            .take(MOST_OPERATORS)
            .map(|name| clip(&printable(name), 80).into_owned())
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const CODE: &str = "\
# Topologically Sorted Source Nodes: [a], Original ATen: [aten.relu]
triton_poi_fused_relu_0 = async_compile.triton('triton_poi_fused_relu_0', '''...''')
# Topologically Sorted Source Nodes: [b, c], Original ATen: [aten.index, aten.mul]
# Source node to ATen node mapping:
triton_poi_fused_index_mul_1 = async_compile.triton('triton_poi_fused_index_mul_1', '''...''')
triton_poi_fused_2 = async_compile.triton('triton_poi_fused_2', '''...''')
";

    #[test]
    fn a_kernel_has_the_operators_of_its_own_comment() {
        assert_eq!(
            fused_operators(CODE, "triton_poi_fused_index_mul_1").unwrap(),
            ["aten.index", "aten.mul"]
        );
    }

    #[test]
    fn a_kernel_with_no_comment_does_not_get_anothers() {
        assert_eq!(fused_operators(CODE, "triton_poi_fused_2"), None);
    }
}
