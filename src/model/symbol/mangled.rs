//! Demangling, also of names that a log has cut.

use std::borrow::Cow;

/// Back-references let a short mangled name expand exponentially.
const LONGEST_NAME: usize = 256 << 10;

/// The readable form of a name. One that is not mangled comes back as it is.
pub fn demangle(name: &str) -> Cow<'_, str> {
    if !name.starts_with("_Z") {
        return Cow::Borrowed(name);
    }
    match whole_name(name).or_else(|| leading_names(name)) {
        Some(readable) => Cow::Owned(readable),
        None => Cow::Borrowed(name),
    }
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
