//! A finding's id and variant, which are the same from one night to the next.
//! They hold no address, offset, thread, rank or line.

use crate::base::text;
use crate::base::text::{base_name, regex};
use crate::knowledge::{caller_in, is_inductors, table, users_frame};
use crate::model::symbol::NameParts;
use crate::model::{Finding, Frame, Kind, Record, Source, extend_unique, symbol};
use regex::Regex;
use serde::Deserialize;
use std::collections::HashSet;
use std::sync::LazyLock;

/// Whether a file's name has a hash or a counter in it.
pub fn is_generated(path: &str) -> bool {
    let generated = regex!(
        r"^(?:c[a-z0-9]{40,}\.py|[0-9]+\.py|tmp[a-z0-9_]{8}\.\w+|tmpxft_.*|[0-9a-f]{16,}.*|<ipython-input.*|Cell In.*)$"
    );
    generated.is_match(base_name(path))
}

fn stable_file(path: &str) -> &str {
    if is_generated(path) {
        "generated"
    } else {
        base_name(path)
    }
}

fn stable_function(name: &str) -> String {
    symbol::without_counters(&symbol::base(name))
}

/// Such as `forward (model.py)`.
pub fn frame_name(frame: &Frame) -> String {
    let function = frame.function.as_deref().map(stable_function);
    let function = function.unwrap_or_default();
    match &frame.source {
        Some(source) => format!("{function} ({})", stable_file(&source.file)),
        None => function,
    }
}

/// `cudaErrorContained`: a bad access over NVLink, or a hardware error.
fn is_peer_error(record: &Record) -> bool {
    record.error_code() == Some(226)
}

fn kind_name(record: &Record) -> String {
    match (record.xid, record.kind) {
        (Some(xid), _) => format!("xid-{xid}"),
        // The XML may not say why an access was invalid, where the text does.
        (None, Kind::InvalidAccess) => Kind::OutOfBounds.name(),
        // The first release took this error for an illegal address, and baselines hold that id.
        (None, _) if is_peer_error(record) => Kind::IllegalAddress.name(),
        // Release 0.1 took it for any other failed call, and suppressions hold that id.
        (None, Kind::FailedCopy) => Kind::ApiError.name(),
        (None, kind) => kind.name(),
    }
}

/// A hash of the kind, the kernel's bare name and its file. With no kernel, the user's frame stands in.
/// Baselines and rules hold these, so what goes into one must not change.
pub fn id(record: &Record) -> String {
    id_at(record, record.source.as_ref())
}

/// The ids that a race has when a side in another file is printed first.
pub fn other_ids(record: &Record) -> Vec<String> {
    let mut ids = Vec::new();
    let first = record.source.as_ref().map(|source| base_name(&source.file));
    for source in record
        .race
        .iter()
        .filter_map(|side| side.at.source.as_ref())
    {
        if first != Some(base_name(&source.file)) {
            extend_unique(&mut ids, [id_at(record, Some(source))]);
        }
    }
    ids
}

/// Whether `start` begins the record's `id`, or one of its other ids.
pub fn has_id_starting(record: &Record, id: &str, start: &str) -> bool {
    id.starts_with(start) || other_ids(record).iter().any(|id| id.starts_with(start))
}

fn id_at<'a>(record: &'a Record, mut source: Option<&'a Source>) -> String {
    let mut function = record.kernel.as_deref();
    if function.is_none()
        && let Some(frame) = users_frame(&record.host_stack).or(record.frame_for_id.as_deref())
    {
        function = frame.function.as_deref();
        source = source.or(frame.source.as_ref());
    }
    let function = function.map(stable_function).unwrap_or_default();
    let file = source.map_or("", |source| stable_file(&source.file));
    text::digest([kind_name(record).as_str(), &function, file])
}

/// What the record itself has to tell it from others of its id.
pub fn variant_of_record(record: &Record) -> Option<String> {
    if let Some(kernel) = &record.kernel {
        return variant_of_kernel(kernel);
    }
    if record.xid.is_some() {
        return xid_exception(record);
    }
    match record.kind {
        _ if is_peer_error(record) => Some("error 226".into()),
        Kind::LaunchFailure => Some(format!("error {}", record.error_code()?)),
        Kind::FailedCopy => Some(format!(
            "{} error {}",
            record.failed_call()?,
            record.error_code()?
        )),
        // Generated code numbers its variables, and has sizes in its conditions.
        Kind::Assert if !record.is_second_hand() => {
            Some(record.message.replace(|c: char| c.is_ascii_digit(), ""))
        }
        Kind::Leak | Kind::UnusedMemory | Kind::Uninitialized => calling_library(record),
        _ => None,
    }
}

/// With no frame of the user's, the library that made the call is all that there is to go by.
fn calling_library(record: &Record) -> Option<String> {
    if users_frame(&record.host_stack).is_some() {
        return None;
    }
    let modules = record
        .host_stack
        .iter()
        .filter_map(|frame| frame.module.as_deref());
    let library = modules
        .map(base_name)
        .find(|name| !name.starts_with("libcuda"))?;
    // What follows `.so` is its version.
    let name = library.split(".so").next().unwrap_or(library);
    Some(format!(
        "in {}",
        symbol::without_counters(stable_file(name))
    ))
}

/// The exception that a warp took, from the driver's words in an Xid 13.
fn xid_exception(record: &Record) -> Option<String> {
    let pattern = regex!(r"Warp Exception on \([^)]*\): *([A-Za-z][A-Za-z ]*)");
    let found = record
        .details
        .iter()
        .find_map(|detail| pattern.captures(detail))?;
    Some(found[1].trim().to_lowercase())
}

/// Whether this is a crash whose id holds only its kind, and so is shared by every other such crash.
fn id_says_only_the_kind(finding: &Finding) -> bool {
    let record = &finding.record;
    let has_condition = record.kind == Kind::Assert && !record.is_second_hand();
    record.kind.kills_context() && !has_condition && has_bare_id(finding)
}

/// Whether the frame in the id is generated code, which every compiled model has.
pub fn id_names_only_inductor(record: &Record) -> bool {
    let has_no_other_mark = record.kernel.is_none() && variant_of_record(record).is_none();
    has_no_other_mark && users_frame(&record.host_stack).is_some_and(is_inductors)
}

/// The innermost Python or source-level frames, whoever wrote them.
fn frames_to_know_it_by(stack: &[Frame]) -> Option<String> {
    let with_source = stack.iter().filter(|frame| frame.source.is_some());
    let names: Vec<String> = with_source.take(3).map(frame_name).collect();
    if names.is_empty() {
        return None;
    }
    Some(format!("in {}", names.join(" from ")))
}

/// The finding's variant. `job` is the name of the batch's job that it is from.
pub fn variant(finding: &Finding, job: Option<&str>) -> Option<String> {
    let own = variant_of_record(&finding.record);
    if id_names_only_inductor(&finding.record)
        && let Some(caller) = caller_in(&finding.record.host_stack)
    {
        return frames_to_know_it_by(std::slice::from_ref(caller));
    }
    if !id_says_only_the_kind(finding) {
        return own;
    }
    // A job's name may be a path with a user's name in it, and tickets leave variants as they are.
    let in_job = || Some(format!("in job {}", text::digest([job?])));
    let Some(place) = frames_to_know_it_by(&finding.record.host_stack).or_else(in_job) else {
        return own;
    };
    match own {
        Some(own) => Some(format!("{own} {place}")),
        None => Some(place),
    }
}

/// Whether a baseline or a rule can know this finding again. A crash with no kernel, frame or job could be any other.
pub fn has_identity(finding: &Finding) -> bool {
    !id_says_only_the_kind(finding) || finding.variant != variant_of_record(&finding.record)
}

/// Whether its job's name is all that tells it from other crashes.
pub fn is_known_only_by_job(finding: &Finding) -> bool {
    finding.variant != variant(finding, None)
}

/// Whether the id holds nothing but the kind.
pub fn has_bare_id(finding: &Finding) -> bool {
    finding.id == text::digest([kind_name(&finding.record).as_str(), "", ""])
}

// What tells two kernels of one bare name apart: their namespaces, and the algorithms and
// functors among their template arguments. Sizes and element types do not count.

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
fn variant_of_kernel(kernel: &str) -> Option<String> {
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
        variant_of_kernel(&symbol::demangle(name))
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
