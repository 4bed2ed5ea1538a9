//! Taking a demangled name apart.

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
