//! The names of kernels and functions: demangled, taken apart, and in the forms that reports use.

use crate::base::text;
use crate::base::text::regex;
use std::borrow::Cow;

/// Back-references let a short mangled name expand exponentially.
const LONGEST_NAME: usize = 256 << 10;

/// The bare name: no namespace, template arguments or parameters.
pub fn base(name: &str) -> String {
    NameParts::of(&demangle(name)).base
}

/// Code of the driver's that shows up in device stacks.
pub fn is_driver_helper(name: &str) -> bool {
    [
        "__cuda_",
        "$__internal",
        "NVIDIA Internal",
        "NVIDIA internal",
        "<internal>",
    ]
    .iter()
    .any(|start| name.starts_with(start))
}

/// The demangled name, unless it cannot be a kernel.
pub fn kernel(name: &str) -> Option<String> {
    // ptxas names a kernel's private copy of a device function `$kernel$function`.
    let name = match name.strip_prefix('$') {
        Some(rest) => rest.split('$').next().unwrap_or(rest),
        None => name,
    };
    let name = demangle(name.trim());
    let parts = NameParts::of(&name);
    let is_named = parts
        .base
        .starts_with(|c: char| c.is_alphabetic() || c == '_')
        && parts.base != "void";
    let is_internal = name.starts_with("_INTERNAL_") || is_driver_helper(&name);
    if !is_named || is_internal || parts.is_member || parts.returns_a_value {
        return None;
    }
    Some(name.into_owned())
}

/// What a generic kernel was made to do: the functor, or the function that holds its lambda.
fn functor(kernel: &str) -> Option<String> {
    const MOST_NAMES: usize = 1024;
    let template = NameParts::of(kernel).template?;
    let plumbing = regex!(
        r"^(?:gpu_\w*kernel\w*|launch_\w+|opmath_\w+|(?:[AB]Unary|Binary|Unary)Functor|ReduceOp|func_wrapper_t|lambda|operator|decltype|sizeof|void|int|long|float|double|bool|const)$"
    );
    let functor = regex!(r"Functor|functor|Ops?$|Fn$|_op$");
    for name in regex!(r"[A-Za-z_][A-Za-z0-9_]*")
        .find_iter(&template)
        .take(MOST_NAMES)
    {
        if plumbing.is_match(name.as_str()) {
            continue;
        }
        if functor.is_match(name.as_str()) || is_called(&template[name.end()..]) {
            return Some(without_counters(name.as_str()));
        }
    }
    None
}

/// Whether a parameter list follows, perhaps after template arguments.
fn is_called(after: &str) -> bool {
    let mut depth = 0;
    for c in after.chars() {
        match c {
            '<' => depth += 1,
            '>' if depth > 0 => depth -= 1,
            c if depth == 0 => return c == '(',
            _ => {}
        }
    }
    false
}

/// A name for one line of a terminal, keeping what tells one use of a generic kernel from another.
pub fn short(name: &str) -> String {
    if let Some(name) = rust_name(name) {
        return text::clip(&name, 120).into_owned();
    }
    let name = demangle(name);
    if let Some(name) = cutlass_name(&name) {
        return text::clip(&name, 160).into_owned();
    }
    let parts = NameParts::of(&name);
    if parts.base.is_empty() || parts.is_member {
        return text::clip(&name, 80).into_owned();
    }
    let base = text::clip(&parts.base, 120);
    match parts.template {
        None => base.into_owned(),
        Some(template) if template.len() <= 40 => format!("{base}<{template}>"),
        Some(_) => format!("{base}<{}>", functor(&name).as_deref().unwrap_or("…")),
    }
}

/// Only what is shown is demangled, since released ids were made from the mangled name.
fn rust_name(mangled: &str) -> Option<String> {
    if !mangled.starts_with("_R") {
        return None;
    }
    Some(format!("{:#}", rustc_demangle::try_demangle(mangled).ok()?))
}

/// Every CUTLASS kernel has one of three names. Its first argument, less any guard for an architecture, says which it is.
fn cutlass_name(kernel: &str) -> Option<String> {
    let entry = regex!(concat!(
        r"(?-u)^(?:void )?cutlass::(device_kernel|Kernel2?)<",
        r"(?:(?:\w+::)*enable_sm\w+<)*(?:\w+::|<unnamed>::|\(anonymous namespace\)::)*(\w+)"
    ));
    let (_, [name, argument]) = entry.captures(kernel)?.extract();
    Some(format!("{name}<{argument}>"))
}

fn is_hash(part: &str) -> bool {
    part.len() >= 8
        && part.bytes().all(|b| b.is_ascii_hexdigit())
        && part.bytes().any(|b| b.is_ascii_digit())
}

fn is_number(part: &str) -> bool {
    part.bytes().all(|b| b.is_ascii_digit())
}

/// A generated name without the hashes and counters that change from one build to the next.
pub fn without_counters(name: &str) -> String {
    // Older Triton appends each argument's number and what it specialised on.
    let name = regex!(r"_0[cde]*1[cde]*(?:[0-9]+[cde]*)*$|_0d$").replace(name, "");
    let mut parts: Vec<&str> = name.split('_').filter(|part| !is_hash(part)).collect();
    // Elsewhere a final number is part of what the author called it, as in `reduce_2`.
    let is_generated = name.starts_with("triton_")
        || name.starts_with("ptxcall_")
        || name.starts_with("julia_")
        || name.contains("fusion");
    while is_generated && parts.len() > 1 && is_number(parts[parts.len() - 1]) {
        parts.pop();
    }
    parts.join("_")
}

/// A demangled name without its return type and parameters.
pub struct NameParts {
    /// The named namespaces and classes around it, outermost first.
    pub scopes: Vec<String>,
    /// The last name of the path; empty if the sanitizer cut it off.
    pub base: String,
    /// What stands between the angle brackets after the last name.
    pub template: Option<String>,
    /// It is a member function, operator or lambda.
    pub is_member: bool,
    /// It has a return type other than void.
    pub returns_a_value: bool,
}

/// A name with everything in brackets taken out.
struct Outline {
    text: String,
    template: Option<String>,
}

impl NameParts {
    pub fn of(name: &str) -> NameParts {
        let name = name
            .replace("(anonymous namespace)", "")
            .replace("<unnamed>", "");
        let outline = Outline::of(&name);
        let whole = outline.text.trim();
        let signature = whole.strip_suffix(" const").unwrap_or(whole).trim();
        let path = signature.rsplit([' ', '*', '&']).next().unwrap_or_default();
        let (scope, base) = path.rsplit_once(':').unwrap_or(("", path));
        let mut words = signature.split([' ', ':']);
        let is_operator = words
            .any(|word| word.trim_end_matches(|c: char| c.is_ascii_punctuation()) == "operator");
        let returns_a_value = match signature.rsplit_once(' ') {
            Some((returned, _)) => !returned.ends_with("void") || signature.contains('*'),
            None => false,
        };
        let scopes = scope.split(':').filter(|name| !name.is_empty());
        NameParts {
            scopes: scopes.map(String::from).collect(),
            base: base.to_owned(),
            template: outline.template,
            is_member: signature != whole || is_operator,
            returns_a_value,
        }
    }
}

impl Outline {
    fn of(name: &str) -> Outline {
        let mut outline = Outline {
            text: String::new(),
            template: None,
        };
        let mut open_brackets: Vec<char> = Vec::new();
        let mut inside_from = 0;
        for (at, c) in name.char_indices() {
            match c {
                '<' | '(' | '[' | '{' => {
                    if open_brackets.is_empty() {
                        inside_from = at + 1;
                        if c == '{' || name[at..].starts_with("[lambda") {
                            outline.text.push_str("operator");
                        }
                    }
                    open_brackets.push(c);
                }
                '>' if open_brackets.last() == Some(&'<') && !name[..at].ends_with('-') => {
                    open_brackets.pop();
                    if open_brackets.is_empty() {
                        outline.template = Some(name[inside_from..at].trim().to_owned());
                    }
                }
                // A `<` left open inside brackets was a comparison.
                ')' | ']' | '}' => while open_brackets.pop() == Some('<') {},
                c if open_brackets.is_empty() => {
                    // Another name follows, so those were a class's or a return type's arguments.
                    if c.is_alphanumeric() || c == ':' {
                        outline.template = None;
                    }
                    outline.text.push(c);
                }
                _ => {}
            }
        }
        outline
    }
}

/// The readable form of a name. One that is not mangled comes back as it is.
pub fn demangle(name: &str) -> Cow<'_, str> {
    let name = without_static_prefix(name).unwrap_or(name);
    if !name.starts_with("_Z") {
        return Cow::Borrowed(name);
    }
    match whole_name(name).or_else(|| leading_names(name)) {
        Some(readable) => Cow::Owned(readable),
        None => Cow::Borrowed(name),
    }
}

/// With `-rdc=true`, nvcc makes a static function's name unique as `__nv_static_LENGTH_UNIT_NAME`.
/// UNIT has LENGTH bytes, and holds hashes and either another symbol or the id of the process that built it.
pub fn without_static_prefix(name: &str) -> Option<&str> {
    let (length, rest) = name.strip_prefix("__nv_static_")?.split_once('_')?;
    rest.get(length.parse().ok()?..)?.strip_prefix('_')
}

fn whole_name(mangled: &str) -> Option<String> {
    let symbol = cpp_demangle::Symbol::new(mangled.as_bytes()).ok()?;
    let mut out = BoundedText::default();
    let options = cpp_demangle::DemangleOptions::new();
    symbol.structured_demangle(&mut out, &options).ok()?;
    Some(out.text)
}

#[derive(Default)]
struct BoundedText {
    text: String,
}

impl std::fmt::Write for BoundedText {
    fn write_str(&mut self, part: &str) -> std::fmt::Result {
        self.text.push_str(part);
        if self.text.len() > LONGEST_NAME {
            return Err(std::fmt::Error);
        }
        Ok(())
    }
}

/// The namespaces and name at the front of a mangled name that is cut, or too odd to demangle.
fn leading_names(mangled: &str) -> Option<String> {
    let mut rest = mangled.strip_prefix("_Z")?;
    let is_nested = rest.starts_with('N');
    let is_const_member = rest.starts_with("NK");
    rest = rest.trim_start_matches(['N', 'K', 'L']);
    let mut names = Vec::new();
    // Each name has its length in front.
    while let Some(digits @ 1..) = rest.find(|c: char| !c.is_ascii_digit()) {
        let end = digits.checked_add(rest[..digits].parse().ok()?)?;
        names.push(rest.get(digits..end)?);
        if !is_nested {
            break;
        }
        rest = &rest[end..];
    }
    if names.is_empty() {
        return None;
    }
    let ending = if is_const_member { "() const" } else { "" };
    Some(names.join("::") + ending)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const COPY: &str = "void at::native::elementwise_kernel<(int)128, (int)2, void at::native::gpu_kernel_impl_nocast<at::native::direct_copy_kernel_cuda(at::TensorIteratorBase &)::[lambda() (instance 3)]::operator ()() const::[lambda(float) (instance 1)]>(at::TensorIteratorBase &, const T1 &)::[lambda(int) (instance 1)]>(int, T3)";

    #[test]
    fn every_spelling_of_a_kernel_has_one_base() {
        for name in [
            "_Z7scatterIfEvPT_xS0_",
            "void scatter<float>(T1 *, long long, T1)",
            "scatter",
            "void ns::(anonymous namespace)::scatter<",
            "_Z7scatterIfE",
        ] {
            assert_eq!(base(name), "scatter", "{name}");
        }
    }

    #[test]
    fn a_static_kernel_loses_the_name_of_its_build() {
        for (name, readable) in [
            (
                "__nv_static_23__afaaa130_4_k_cu__Z1fPf__Z5plainPf",
                "plain(float*)",
            ),
            (
                "__nv_static_31__3a07de40_4_s_cu_8a10fe49_27354__ZN2ln7scatterEPf",
                "ln::scatter(float*)",
            ),
            (
                "__nv_static_31__3a07de40_4_s_cu_8a10fe49_27354__ZN2ln42_GLOBAL__N__3a07de40_4_s_cu_8a10fe49_273544anonIfEEvPT_",
                "void ln::(anonymous namespace)::anon<float>(float*)",
            ),
        ] {
            assert_eq!(kernel(name).unwrap(), readable);
        }
    }

    #[test]
    fn members_functors_and_cut_names_are_not_kernels() {
        for name in [
            "_ZNK3box4areaEv",
            "Add::operator()(int)",
            "Add::operator ()(int) const",
            "f(int)::{lambda(int)#1}::operator()(int)",
            "void at::native::",
            "__cuda_sm70_warpsync",
            "float lookup(const float *, int)",
            "void *slot(int)",
        ] {
            assert_eq!(kernel(name), None, "{name}");
        }
        assert_eq!(kernel("$_Z4stepPf$_Z6helperv").unwrap(), "step(float*)");
        assert!(kernel("apply_operator_kernel(float*)").is_some());
        assert!(kernel(COPY).is_some());
    }

    #[test]
    fn a_short_name_keeps_the_functor() {
        assert_eq!(short(COPY), "elementwise_kernel<direct_copy_kernel_cuda>");
        assert_eq!(
            short("void scatter_rows<float>(float*, long const*, int)"),
            "scatter_rows<float>"
        );
        let mul = "void at::native::vectorized_elementwise_kernel<4, at::native::BinaryFunctor<float, float, float, at::native::binary_internal::MulFunctor<float> >, std::array<char*, 3ul> >(int)";
        assert_eq!(short(mul), "vectorized_elementwise_kernel<MulFunctor>");
        assert_eq!(functor("void scatter<float>(float*)"), None);
    }

    #[test]
    fn a_cutlass_kernel_is_shown_with_the_argument_that_tells_which_it_is() {
        for (name, shown) in [
            (
                "void cutlass::device_kernel<flash::enable_sm90_or_later<flash::FlashAttnFwdSm90<(int)2, flash::SoftmaxOp>>>(T1::Params)",
                "device_kernel<FlashAttnFwdSm90>",
            ),
            (
                "void cutlass::device_kernel<cutlass::gemm::kernel::GemmUniversal<cute::tuple<int, in",
                "device_kernel<GemmUniversal>",
            ),
            (
                "void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_256x128_16x3_tn_align4>(T1::Params)",
                "Kernel2<cutlass_80_tensorop_s1688gemm_256x128_16x3_tn_align4>",
            ),
        ] {
            assert_eq!(short(name), shown);
        }
    }

    #[test]
    fn a_rust_name_is_shown_demangled_and_keeps_its_base() {
        let name = "_RNvNtCs1234_6engine4pool5build";
        assert_eq!(short(name), "engine::pool::build");
        assert_eq!(base(name), name);
    }

    #[test]
    fn generated_counters_go_and_chosen_numbers_stay() {
        assert_eq!(
            without_counters("triton_poi_fused_add_mul_17"),
            "triton_poi_fused_add_mul"
        );
        assert_eq!(
            without_counters("matmul_kernel_0d1d2d3de4c"),
            "matmul_kernel"
        );
        assert_eq!(
            without_counters("step_9f31ab07_cuda_kernel"),
            "step_cuda_kernel"
        );
        assert_eq!(without_counters("reduce_2"), "reduce_2");
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_name_shortens_to_one_line(name in "(_ZN?K?)?([0-9]{1,2}|[a-zé_]{1,5}|[<>(){}\\[\\]:, $]|operator){0,60}") {
            prop_assert!(short(&name).chars().count() < 400);
            prop_assert!(kernel(&name).is_none_or(|kernel| !base(&kernel).is_empty()));
        }
    }
}
