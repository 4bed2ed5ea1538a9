//! What tells two kernels of one bare name apart: their namespaces, and the algorithms and
//! functors among their template arguments. Sizes and element types do not count.

use crate::knowledge::table;
use crate::model::symbol::{self, NameParts};
use crate::text::{self, regex};
use regex::Regex;
use serde::Deserialize;
use std::collections::HashSet;
use std::sync::LazyLock;

/// A longer list of names is cut here, and ends in a hash of the whole.
const LONGEST_VARIANT: usize = 120;

table!(KERNEL_NAMES: KernelNames = "kernel-names.toml");

#[derive(Deserialize)]
struct KernelNames {
    ignored: Vec<IgnoredNames>,
}

#[derive(Deserialize)]
struct IgnoredNames {
    patterns: Vec<String>,
}

static IGNORED: LazyLock<Regex> = LazyLock::new(|| {
    let groups = KERNEL_NAMES
        .ignored
        .iter()
        .map(|group| group.patterns.join("|"));
    let any = groups.collect::<Vec<_>>().join("|");
    Regex::new(&format!("(?-u)^(?:{any})$")).expect("the embedded kernel-names.toml is valid")
});

/// The variant of a kernel with this demangled name. It is the same from every demangler.
pub fn of_kernel(kernel: &str) -> Option<String> {
    let parts = NameParts::of(kernel);
    let mut names = parts.scopes;
    if let Some(template) = &parts.template {
        names.extend(names_in(template));
    }
    // Most kernels have neither, and so need not wait for the table.
    if names.is_empty() {
        return None;
    }
    names.retain(|name| !IGNORED.is_match(name));
    if names.is_empty() {
        return None;
    }
    let names: Vec<String> = names
        .iter()
        .map(|name| symbol::without_counters(name))
        .collect();
    let variant = names.join(" ");
    if variant.len() <= LONGEST_VARIANT {
        return Some(variant);
    }
    Some(format!(
        "{} {}",
        text::clip(&variant, LONGEST_VARIANT),
        text::digest([&variant])
    ))
}

/// Whether the kernel has nothing but its namespaces to tell it from others of its name.
pub fn is_only_namespaces(kernel: &str) -> bool {
    let template = NameParts::of(kernel).template.unwrap_or_default();
    names_in(&template)
        .iter()
        .all(|name| IGNORED.is_match(name))
}

/// The names among template arguments, in their order, with each namespace only once.
fn names_in(template: &str) -> Vec<String> {
    let template = without_parameter_lists(template);
    // A value of an enum has its type in front, as in `(ns::Mode)2`.
    let tokens = regex!(
        r"(?-u)\((?:\w*::)*(?P<enum>\w+)\)(?P<value>-?[0-9]+)|(?P<name>[A-Za-z_]\w*)(?P<scope>::)?|[0-9]\w*"
    );
    let mut names = Vec::new();
    let mut scopes = HashSet::new();
    for token in tokens.captures_iter(&template) {
        if let Some(name) = token.name("name") {
            let is_repeated_scope = token.name("scope").is_some() && !scopes.insert(name.as_str());
            if !is_repeated_scope {
                names.push(name.as_str().to_owned());
            }
        } else if let Some(name) = token.name("enum")
            && !IGNORED.is_match(name.as_str())
        {
            names.push(format!("{}={}", name.as_str(), &token["value"]));
        }
    }
    names
}

/// Demanglers spell a function's parameters differently. Other brackets, as in `&(relu(float))`, stay.
fn without_parameter_lists(template: &str) -> String {
    let mut kept = String::new();
    let mut depth = 0;
    let mut previous = ' ';
    for c in template.chars() {
        let follows_a_name = previous.is_alphanumeric() || "_>)]".contains(previous);
        if c == '(' && (depth > 0 || follows_a_name) {
            depth += 1;
        } else if c == ')' && depth > 0 {
            depth -= 1;
            kept.push(' ');
        } else if depth == 0 {
            kept.push(c);
        }
        previous = c;
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn variant(name: &str) -> Option<String> {
        of_kernel(&symbol::demangle(name))
    }

    #[test]
    fn different_algorithms_and_namespaces_differ() {
        for pattern in [
            "void cutlass::device_kernel<flash::enable_sm90_or_later<flash::FlashAttn@Sm90<cute::C<64>, cutlass::half_t>>>(T1::Params)",
            "void cutlass::Kernel2<cutlass_80_tensorop_s16816gemm_f16_128x128_32x4_@_align8>(T1::Params)",
            "void @::forward_kernel<float>(float*)",
            "@::(anonymous namespace)::forward_kernel(float*)",
            "void reduce<ops::@::Step, 128>(float*)",
            "void parallel_for<launch_@(Args&)::{lambda(int)#1}>(int)",
            "void apply<&(@(float))>(float*)",
            "void k<__nv_dl_wrapper_t<__nv_dl_tag<void (*)(float*), &(@(float*)), 1u>, float*>>()",
            "void gemm<Fwd, Bwd, @>()",
            "void map<Compose<AddFunctor<float>, @Functor<float>>>(float*)",
        ] {
            let one = variant(&pattern.replace('@', "Fwd"));
            assert_ne!(one, variant(&pattern.replace('@', "Bwd")), "{pattern}");
        }
        assert_ne!(
            variant("void act<(ns::Mode)0>()"),
            variant("void act<(ns::Mode)1>()")
        );
    }

    #[test]
    fn algorithms_that_differ_only_after_many_names_differ() {
        let many: Vec<String> = (0..40).map(|number| format!("Policy{number}")).collect();
        let kernel = |last: &str| variant(&format!("void k<{}, {last}>()", many.join(", ")));
        assert_ne!(kernel("Fwd"), kernel("Bwd"));
    }

    #[test]
    fn sizes_element_types_and_spellings_do_not_differ() {
        for same in [
            [
                "void ln::forward<float, 128, true>(float*)",
                "void ln::forward<c10::BFloat16, (int)64, (bool)0>(T1 *)",
                "_ZN2ln7forwardI6__halfLi32ELb1EEEvPT_",
            ],
            [
                "void ln::(anonymous namespace)::k<Gelu, 4ul>(int)",
                "void ln::<unnamed>::k<Gelu, (unsigned long)8>(int)",
                "void ln::_GLOBAL__N__3f1a22bc_5_ln_cu_9d0e1f2a::k<Gelu, 2>(int)",
            ],
            [
                "void k<step(Iter&)::{lambda(float)#1}, std::array<char*, 2ul> >(int)",
                "void k<step(Iter &)::[lambda(double) (instance 2)], at::detail::Array<char *, (int)2>>(int)",
                "void k<step(Iter&)::{lambda()#3}::operator()() const::{lambda(c10::Half)#1}>(int)",
            ],
            [
                "void cub::CUB_200700_900_NS::Scan<Sum>()",
                "void cub::_V_300000_SM_800::Scan<Sum>()",
                "void cub::Scan<Sum>()",
            ],
        ] {
            assert!(variant(same[0]).is_some());
            assert_eq!(variant(same[0]), variant(same[1]));
            assert_eq!(variant(same[0]), variant(same[2]));
        }
    }

    #[test]
    fn one_of_pytorchs_generic_kernels_is_known_by_its_functor() {
        let name = "void at::native::vectorized_elementwise_kernel<4, at::native::BinaryFunctor<float, float, float, at::native::binary_internal::MulFunctor<float> >, std::array<char*, 3ul> >(int)";
        assert_eq!(variant(name).unwrap(), "MulFunctor");
    }

    #[test]
    fn a_plain_kernel_has_no_variant() {
        assert_eq!(variant("void scatter<float>(float*)"), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_name_gives_a_short_variant(name in "([0-9]{1,2}|[a-zé_]{1,9}|[<>(){}\\[\\]:, ]|::){0,200}") {
            let length = variant(&name).unwrap_or_default().chars().count();
            prop_assert!(length < 2 * LONGEST_VARIANT);
        }
    }
}
