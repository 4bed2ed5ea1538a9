//! Python's way of writing things.

use std::collections::HashSet;

const RESERVED: &str = "False None True and as assert async await break class continue def del elif else except \
    finally for from global if import in is lambda nonlocal not or pass raise return try while with yield \
    complex float os saved sys torch";

/// JSON's escapes are Python's too.
pub fn python_string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

pub fn python_tuple<T: ToString>(items: &[T]) -> String {
    match items {
        [only] => format!("({},)", only.to_string()),
        _ => format!("({})", comma_list(items)),
    }
}

pub fn comma_list<T: ToString>(items: &[T]) -> String {
    let items: Vec<String> = items.iter().map(T::to_string).collect();
    items.join(", ")
}

/// Hands out variable names that are valid and not yet in use.
pub struct VariableNames(HashSet<String>);

impl VariableNames {
    pub fn avoiding<'a>(taken: impl IntoIterator<Item = &'a str>) -> VariableNames {
        let mut names: HashSet<String> = RESERVED.split_whitespace().map(String::from).collect();
        names.extend(taken.into_iter().map(String::from));
        VariableNames(names)
    }

    pub fn like(&mut self, wanted: &str) -> String {
        let mut base = wanted
            .replace(']', "")
            .replace(|c: char| !c.is_alphanumeric(), "_");
        if !base.starts_with(|c: char| c.is_alphabetic() || c == '_') {
            base.insert(0, '_');
        }
        let mut name = base.clone();
        let mut count = 1;
        while !self.0.insert(name.clone()) {
            count += 1;
            name = format!("{base}_{count}");
        }
        name
    }
}
