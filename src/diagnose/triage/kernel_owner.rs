//! Telling the user's own kernel from a generated one and a library's, by its name, its source and the host stack.

use crate::base::text::{clip, printable, regex};
use crate::knowledge::{
    KernelLibrary, LIBRARIES, installed_folder, is_framework, is_outside_pytorch,
};
use crate::model::symbol::NameParts;
use crate::model::{
    Attribution, Direction, Finding, Frame, KernelOwner, Kind, Operation, OperatorKind, Record,
    symbol,
};
use std::path::Path;

const LARGEST_FILE: u64 = 64 << 20;
const MOST_OPERATORS: usize = 32;

enum KernelSource {
    Known(&'static KernelLibrary),
    /// A folder of site-packages.
    Installed(String),
    User,
}

pub fn attribution(record: &Record) -> Attribution {
    let mut attribution = Attribution {
        package_caller: package_caller(record.stack()),
        ..Attribution::default()
    };
    if !is_on_device(record) {
        return attribution;
    }
    match source_of(record) {
        KernelSource::Known(library) => {
            attribution.owner = Some(if library.generated {
                KernelOwner::Generated
            } else {
                KernelOwner::Library
            });
            attribution.library = Some(library.name.clone());
            attribution.package.clone_from(&library.package);
            attribution.library_call = entry_point(library, launch_stack(record));
        }
        KernelSource::Installed(folder) => {
            attribution.owner = Some(KernelOwner::Library);
            attribution.package = Some(LIBRARIES.package_of(&folder));
            attribution.library.clone_from(&attribution.package);
        }
        KernelSource::User if could_be_anyones(record) => {}
        KernelSource::User => attribution.owner = Some(KernelOwner::User),
    }
    if attribution.owner == Some(KernelOwner::Library) {
        add_operator(&mut attribution, launch_stack(record));
    }
    attribution
}

pub fn is_the_users(record: &Record) -> bool {
    is_on_device(record)
        && !could_be_anyones(record)
        && matches!(source_of(record), KernelSource::User)
}

fn is_on_device(record: &Record) -> bool {
    record.kernel.is_some() || !record.device_stack.is_empty()
}

/// Such as an assert with no kernel and no file.
fn could_be_anyones(record: &Record) -> bool {
    record.kernel.is_none() && record.source.is_none()
}

/// Only the sanitizer's stack is that of the launch. Any other is of a later call, which may be innocent.
fn launch_stack(record: &Record) -> &[Frame] {
    if record.stack_is_of_launch {
        &record.host_stack
    } else {
        &[]
    }
}

fn file_of(frame: &Frame) -> Option<&str> {
    Some(&frame.source.as_ref()?.file)
}

fn source_of(record: &Record) -> KernelSource {
    let stack = launch_stack(record);
    let mut modules = stack.iter().filter_map(|frame| frame.module.as_deref());
    let launcher = modules.find(|module| !LIBRARIES.only_launches(module));
    // An inner frame may be in anyone's header, so the outermost one's file counts.
    let file = record.device_stack.iter().rev().find_map(file_of);
    if let Some(library) = by_name(record, file) {
        let was_compiled_elsewhere =
            library.templates && launcher.is_some_and(|module| !library.has_module(module));
        if !was_compiled_elsewhere && library.package.is_some() {
            return KernelSource::Known(library);
        } else if !was_compiled_elsewhere {
            return installed_source(file, launcher).unwrap_or(KernelSource::Known(library));
        }
    }
    if let Some(module) = launcher
        && let Some(library) = LIBRARIES
            .library
            .iter()
            .find(|library| library.has_module(module))
    {
        return KernelSource::Known(library);
    }
    // A closed library has no source lines, so a kernel with one is not its own.
    if file.is_none()
        && let Some(library) = linked_library(stack)
    {
        return KernelSource::Known(library);
    }
    installed_source(file, launcher).unwrap_or(KernelSource::User)
}

/// A library that was linked statically shows only by its entry point.
fn linked_library(stack: &[Frame]) -> Option<&'static KernelLibrary> {
    let without_lines = stack.iter().take_while(|frame| frame.source.is_none());
    let mut functions = without_lines.filter_map(|frame| frame.function.as_deref());
    functions.find_map(|function| {
        LIBRARIES
            .library
            .iter()
            .find(|library| library.exports(function))
    })
}

fn by_name(record: &Record, file: Option<&str>) -> Option<&'static KernelLibrary> {
    let kernel = record.kernel.as_deref().unwrap_or_default();
    let name = qualified_name(kernel);
    for library in &LIBRARIES.library {
        let is_its_assert =
            record.kind == Kind::Assert && library.asserts.is_match(&record.message);
        if library.kernels.is_match(&name)
            || library.has_type_in(kernel)
            || is_its_assert
            || file.is_some_and(|file| library.has_path(file))
        {
            return Some(library);
        }
    }
    None
}

fn qualified_name(kernel: &str) -> String {
    let NameParts {
        mut scopes, base, ..
    } = NameParts::of(kernel);
    scopes.push(base);
    scopes.join("::")
}

/// A Python kernel's own file says whose it is. For any other, the library that launched it does.
fn installed_source(file: Option<&str>, launcher: Option<&str>) -> Option<KernelSource> {
    let path = match file {
        Some(file) if file.ends_with(".py") => file,
        _ => launcher?,
    };
    let folder = installed_folder(path)?;
    if is_in_compiler(path) {
        return None;
    }
    Some(KernelSource::Installed(folder.to_owned()))
}

fn is_in_compiler(path: &str) -> bool {
    let folder = installed_folder(path).unwrap_or_default();
    LIBRARIES
        .compilers
        .iter()
        .any(|compiler| compiler == folder)
}

/// The outermost of a C library's own functions on the stack.
fn entry_point(library: &KernelLibrary, stack: &[Frame]) -> Option<String> {
    let mut functions = stack
        .iter()
        .rev()
        .filter_map(|frame| frame.function.as_deref());
    functions
        .find(|function| library.has_call(function))
        .map(symbol::base)
}

/// What the job called is the operator, whichever library's kernel that went on to launch.
fn add_operator(attribution: &mut Attribution, stack: &[Frame]) {
    if let Some(operator) = aten_operator(stack) {
        attribution.library_call = Some(operator);
        attribution.package = Some("torch".into());
    } else if attribution.library_call.is_none() {
        attribution.library_call = functional_operator(stack);
    }
}

/// The outermost operator between the launch and the Python that called it.
fn aten_operator(stack: &[Frame]) -> Option<String> {
    let dispatched = regex!(r"^(?:[^(<]* )?at::_ops::(\w+)::(?:call|redispatch)");
    // A shortened stack may lack the dispatcher's frames.
    let wrapped = regex!(r"^torch::autograd::THPVariable_(\w+)|::wrapper_CUDA_[A-Za-z]*_(\w+)\(");
    let mut outermost = None;
    let mut fallback = None;
    for function in stack.iter().filter_map(|frame| frame.function.as_deref()) {
        if function.starts_with("_PyEval") {
            break;
        } else if let Some(found) = dispatched.captures(function) {
            outermost = Some(without_overload(&found[1]));
        } else if let Some(found) = wrapped.captures(function) {
            fallback = found
                .get(1)
                .or(found.get(2))
                .map(|name| name.as_str().to_owned());
        }
    }
    Some(format!("aten::{}", outermost.or(fallback)?))
}

/// `add_` from `add__Tensor`, and `sum` from `sum_dim_IntList`.
fn without_overload(name: &str) -> String {
    let mut name = match regex!("_[A-Z]").find(name) {
        Some(overload) => &name[..overload.start()],
        None => name,
    };
    if let Some(bare) = LIBRARIES
        .overloads
        .iter()
        .find_map(|overload| name.strip_suffix(overload))
    {
        name = bare;
    }
    name.to_owned()
}

/// With only Python frames, the innermost may still name the operator.
fn functional_operator(stack: &[Frame]) -> Option<String> {
    let innermost = stack
        .iter()
        .find(|frame| file_of(frame).is_some_and(|file| file.ends_with(".py")))?;
    let file = file_of(innermost)?;
    if !file.ends_with("torch/nn/functional.py") {
        return None;
    }
    Some(format!(
        "torch.nn.functional.{}",
        innermost.function.as_ref()?
    ))
}

/// The operation, as far as the stack of the launch gives it.
pub fn operation(record: &Record, attribution: &Attribution) -> Option<Operation> {
    let stack = launch_stack(record);
    let name = attribution.library_call.clone()?;
    let kind = if attribution.package.as_deref() == Some("torch") {
        OperatorKind::Builtin
    } else {
        OperatorKind::Extension
    };
    let autograd_node = autograd_node(stack);
    let caller = stack.iter().find(|frame| is_outside_pytorch(frame));
    Some(Operation {
        name,
        kind,
        direction: if autograd_node.is_some() {
            Direction::Backward
        } else {
            Direction::Forward
        },
        autograd_node,
        source: caller.and_then(|frame| frame.source.clone()),
        ..Operation::default()
    })
}

/// In backward: the autograd node, such as `AddmmBackward0`.
fn autograd_node(stack: &[Frame]) -> Option<String> {
    let node = regex!(r"^torch::autograd::generated::(\w+Backward[0-9]*)::apply");
    let mut functions = stack.iter().filter_map(|frame| frame.function.as_deref());
    functions.find_map(|function| Some(node.captures(function)?[1].to_owned()))
}

fn package_caller(stack: &[Frame]) -> Option<Frame> {
    let innermost = stack
        .iter()
        .find(|frame| is_outside_pytorch(frame) && !file_of(frame).is_some_and(is_in_compiler))?;
    if is_framework(innermost) {
        Some(innermost.clone())
    } else {
        None
    }
}

/// For a kernel that Inductor wrote: its file and the operators fused into it, if that file is on this machine.
pub fn attach_generated_code(finding: &mut Finding, cwd: &Path) {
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
    use crate::model::{Origin, Source};

    const SITE: &str = "/env/lib/python3.12/site-packages";

    fn native(function: &str, module: &str) -> Frame {
        Frame {
            module: Some(module.replace('~', SITE)),
            ..Frame::new(function, None)
        }
    }

    fn python(function: &str, place: &str) -> Frame {
        Frame::new(function, Source::parse(&place.replace('~', SITE)))
    }

    fn of(kernel: &str, place: &str, host_stack: Vec<Frame>) -> Attribution {
        let mut record = Record::new(Origin::SanitizerText, Kind::OutOfBounds, "");
        record.device_stack.push(python(kernel, place));
        record.host_stack = host_stack;
        attribution(&record.settled())
    }

    fn package(kernel: &str, place: &str, module: &str) -> Option<String> {
        let stack = vec![
            native("cuLaunchKernel", "/usr/lib/libcuda.so.1"),
            native("launch", module),
        ];
        of(kernel, place, stack).package
    }

    #[test]
    fn a_kernel_in_an_installed_package_is_that_packages() {
        assert_eq!(
            package("kQuantize", "", "~/bitsandbytes/libbitsandbytes.so").unwrap(),
            "bitsandbytes"
        );
        assert_eq!(
            package(
                "flash::flash_fwd_kernel",
                "",
                "~/flash_attn_2_cuda.cpython-312.so"
            )
            .unwrap(),
            "flash-attn"
        );
        assert_eq!(
            package(
                "_rms",
                "~/liger_kernel/ops/rms.py:9",
                "/c/__triton_launcher.so"
            )
            .unwrap(),
            "liger-kernel"
        );
    }

    #[test]
    fn a_users_kernel_is_theirs_whatever_compiled_or_typed_it() {
        for (kernel, place, module) in [
            (
                "void step<c10::Half>(at::PhiloxCudaState)",
                "",
                "/job/ext.so",
            ),
            ("my_sgemm_v2", "", "/job/app"),
            (
                "void at::native::vectorized_elementwise_kernel<4, Mine>(int)",
                "",
                "/job/ext.so",
            ),
            ("add", "/job/add.py:3", "/c/__triton_launcher.so"),
            ("raw", "", "~/cupy_backends/cuda/api/driver.so"),
        ] {
            let attribution = of(kernel, place, vec![native("launch", module)]);
            assert_eq!(attribution.owner, Some(KernelOwner::User), "{kernel}");
        }
    }

    #[test]
    fn an_inductor_kernel_is_generated() {
        assert_eq!(
            of("triton_poi_fused_add_0", "", Vec::new()).owner,
            Some(KernelOwner::Generated)
        );
    }

    #[test]
    fn the_outermost_operator_is_named_without_its_overload() {
        let torch = "~/torch/lib/libtorch_cuda.so";
        for (outer, operator) in [
            ("embedding", "aten::embedding"),
            ("add__Tensor", "aten::add_"),
            ("sum_dim_IntList", "aten::sum"),
        ] {
            let stack = vec![
                native("at::_ops::index_select::call(at::Tensor const&)", torch),
                native(&format!("at::_ops::{outer}::call"), torch),
            ];
            assert_eq!(
                of("at::native::gather", "", stack).library_call.unwrap(),
                operator
            );
        }
    }

    #[test]
    fn a_cublas_kernel_under_an_operator_is_filed_against_torch() {
        let stack = vec![
            native("cublasGemmEx", "libcublas.so.12"),
            native("at::_ops::mm::call", "libtorch_cpu.so"),
        ];
        let attribution = of("ampere_sgemm_32x32_nn", "", stack);
        assert_eq!(
            [attribution.library, attribution.package],
            [Some("cuBLAS".into()), Some("torch".into())]
        );
    }

    #[test]
    fn the_innermost_line_outside_pytorch_may_be_in_another_package() {
        let stack = vec![
            python("embedding", "~/torch/nn/functional.py:2551"),
            python("forward", "~/transformers/models/gpt2/modeling_gpt2.py:860"),
            python("<module>", "/job/train.py:9"),
        ];
        assert_eq!(
            of("at::native::gather", "", stack)
                .package_caller
                .unwrap()
                .source
                .unwrap()
                .line,
            860
        );
    }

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
