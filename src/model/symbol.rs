//! C++ function names: demangled, taken apart and shortened.

use crate::text::{self, regex};
use std::borrow::Cow;

/// The readable form of a name. One that is not mangled comes back as it is.
pub fn demangle(name: &str) -> Cow<'_, str> {
    if !name.starts_with("_Z") {
        return Cow::Borrowed(name);
    }
    let full = cpp_demangle::Symbol::new(name.as_bytes())
        .ok()
        .and_then(|symbol| {
            let mut out = Bounded(String::new());
            symbol
                .structured_demangle(&mut out, &cpp_demangle::DemangleOptions::new())
                .ok()?;
            Some(out.0)
        });
    full.or_else(|| leading_names(name))
        .map_or(Cow::Borrowed(name), Cow::Owned)
}

/// Back-references let a short mangled name expand exponentially.
struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, part: &str) -> std::fmt::Result {
        self.0.push_str(part);
        if self.0.len() > 256 << 10 {
            Err(std::fmt::Error)
        } else {
            Ok(())
        }
    }
}

/// The namespaces and name at the front of a mangled name that is cut, or too odd to demangle.
fn leading_names(mangled: &str) -> Option<String> {
    let mut rest = mangled.strip_prefix("_Z")?;
    let (nested, constant) = (rest.starts_with('N'), rest.starts_with("NK"));
    rest = rest.trim_start_matches(['N', 'K', 'L']);
    let mut names = Vec::new();
    while let Some(digits) = rest
        .find(|c: char| !c.is_ascii_digit())
        .filter(|digits| *digits > 0)
    {
        let end = digits.checked_add(rest[..digits].parse().ok()?)?;
        names.push(rest.get(digits..end)?);
        rest = if nested { &rest[end..] } else { "" };
    }
    (!names.is_empty()).then(|| names.join("::") + if constant { "() const" } else { "" })
}

/// A demangled name without its return type and parameters.
struct Parts {
    /// The last name of the path; empty if the sanitizer cut it off.
    base: String,
    template: Option<String>,
    /// A member function, operator or lambda.
    member: bool,
    /// It has a return type other than void.
    returns: bool,
}

fn parts(name: &str) -> Parts {
    let name = name
        .replace("(anonymous namespace)", "")
        .replace("<unnamed>", "");
    let mut open: Vec<char> = Vec::new();
    let (mut outline, mut template, mut start) = (String::new(), None, 0);
    for (at, c) in name.char_indices() {
        match c {
            '<' | '(' | '[' | '{' => {
                if open.is_empty() {
                    start = at + 1;
                    outline.push_str(if c == '{' || name[at..].starts_with("[lambda") {
                        "operator"
                    } else {
                        ""
                    });
                }
                open.push(c);
            }
            '>' if open.last() == Some(&'<') && !name[..at].ends_with('-') => {
                open.pop();
                if open.is_empty() {
                    template = Some(name[start..at].trim().to_owned());
                }
            }
            // A `<` left open inside brackets was a comparison.
            ')' | ']' | '}' => while open.pop() == Some('<') {},
            c if open.is_empty() => {
                if c.is_alphanumeric() || c == ':' {
                    template = None;
                }
                outline.push(c);
            }
            _ => {}
        }
    }
    let outline = outline.trim();
    let path = outline.strip_suffix(" const").unwrap_or(outline).trim();
    let base = path
        .rsplit([' ', ':', '*', '&'])
        .next()
        .unwrap_or_default()
        .to_owned();
    let member = path != outline
        || path
            .split([' ', ':'])
            .any(|word| word.trim_end_matches(|c: char| c.is_ascii_punctuation()) == "operator");
    let returned = path.rsplit_once(' ').map(|(returned, _)| returned);
    let returns =
        returned.is_some_and(|returned| !returned.ends_with("void") || path.contains('*'));
    Parts {
        base,
        template,
        member,
        returns,
    }
}

/// The bare name: no namespace, template arguments or parameters.
pub fn base(name: &str) -> String {
    parts(&demangle(name)).base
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
    let name = name
        .strip_prefix('$')
        .and_then(|rest| rest.split('$').next())
        .unwrap_or(name);
    let name = demangle(name.trim());
    let Parts {
        base,
        member,
        returns,
        ..
    } = parts(&name);
    let named = base.starts_with(|c: char| c.is_alphabetic() || c == '_') && base != "void";
    (named && !member && !returns && !name.starts_with("_INTERNAL_") && !is_driver_helper(&name))
        .then(|| name.into_owned())
}

/// What a generic kernel was made to do: the functor, or the function that holds its lambda.
pub fn variant(kernel: &str) -> Option<String> {
    let template = parts(kernel).template?;
    let plumbing = regex!(
        r"^(?:gpu_\w*kernel\w*|launch_\w+|opmath_\w+|(?:[AB]Unary|Binary|Unary)Functor|ReduceOp|func_wrapper_t|lambda|operator|decltype|sizeof|void|int|long|float|double|bool|const)$"
    );
    let functor = regex!(r"Functor|functor|Ops?$|Fn$|_op$");
    let names = regex!(r"[A-Za-z_][A-Za-z0-9_]*")
        .find_iter(&template)
        .filter(|name| !plumbing.is_match(name.as_str()));
    let mut telling = names
        .take(512)
        .filter(|name| functor.is_match(name.as_str()) || is_called(&template[name.end()..]));
    telling.next().map(|name| without_counters(name.as_str()))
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
    let name = demangle(name);
    let Parts {
        base,
        template,
        member,
        ..
    } = parts(&name);
    match template {
        _ if base.is_empty() || member => text::clip(&name, 80).into_owned(),
        None => text::clip(&base, 120).into_owned(),
        Some(template) if template.len() <= 40 => format!("{}<{template}>", text::clip(&base, 120)),
        Some(_) => format!(
            "{}<{}>",
            text::clip(&base, 120),
            variant(&name).unwrap_or_else(|| "…".into())
        ),
    }
}

/// A generated name without the hashes and counters that change from one build to the next.
pub fn without_counters(name: &str) -> String {
    let name = regex!(r"_0[cde]*1[cde]*(?:[0-9]+[cde]*)*$|_0d$").replace(name, "");
    let is_hash = |part: &str| {
        part.len() >= 8
            && part.bytes().all(|b| b.is_ascii_hexdigit())
            && part.bytes().any(|b| b.is_ascii_digit())
    };
    let mut parts: Vec<&str> = name.split('_').filter(|part| !is_hash(part)).collect();
    // Elsewhere a final number is part of what the author called it, as in `reduce_2`.
    let generated = name.starts_with("triton_")
        || name.starts_with("ptxcall_")
        || name.starts_with("julia_")
        || name.contains("fusion");
    while generated
        && parts.len() > 1
        && parts
            .last()
            .is_some_and(|part| part.bytes().all(|b| b.is_ascii_digit()))
    {
        parts.pop();
    }
    parts.join("_")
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
        assert_eq!(variant("void scatter<float>(float*)"), None);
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
