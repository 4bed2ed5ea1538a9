//! Masking the values that a text gives to secret-looking names.

use crate::privacy::MASK;
use crate::privacy::PRIVACY;
use crate::text::regex;

/// Masks the value in `--token X`, `TOKEN=X`, `token: X`, `"token": "X"`, `token ..... X`, a table's row,
/// and in Python's `env["TOKEN"] = "X"`, `get("TOKEN", "X")` and `token: str = "X"`. A value ends at XML's `</`.
pub fn without_secret_settings(text: &str) -> String {
    let setting = regex!(concat!(
        r"((?i-u:[a-z0-9_.-]*(?:token|key|pass|pat|auth|cookie|dsn|cred|bearer|webhook|jwt|signature|secret|pwd|connection)[a-z0-9_.-]*))",
        r#"((?:["']\]?)?(?:(?:: ?[A-Za-z][A-Za-z\[\]]*(?: ?\| ?[A-Za-z\[\]]+)* )?[ \t]*=[ \t]*|[ \t]*:[ \t]*|, *| \.{3,} | +[│|] +|[ \t]+))"#,
        r#"("(?:[^"<]|<[^/"])+"|'(?:[^'<]|<[^/'])+'|[^\s"'<>=:\\](?:[^\s"'<]|<[^/\s"'])*)"#
    ));
    let (mut out, mut done, mut from) = (String::new(), 0, 0);
    while let Some(found) = setting.captures_at(text, from) {
        let (name, between, value) = (
            &found[1],
            found[2].trim_start_matches(['"', '\'', ']']),
            &found[3],
        );
        let (end, is_quoted) = (found.get_match().end(), value.starts_with(['"', '\'']));
        // Prose is full of "key" and "pass", so a plain word counts only where it looks like a setting.
        let is_setting = match between.trim() {
            "" => name.starts_with("--"),
            "," => {
                is_quoted
                    && (name.starts_with("--")
                        || (name.contains('_') && name == name.to_uppercase()))
            }
            "│" | "|" => name.contains('_') && value.len() >= 6,
            ":" => {
                is_quoted
                    || name.contains(['_', '-'])
                    || (value.len() >= 6
                        && !["key", "pass"].contains(&name.to_lowercase().as_str()))
            }
            _ => true,
        };
        from = end - value.len();
        if is_setting
            && PRIVACY.looks_secret(name)
            && !value.starts_with("--")
            && !name.eq_ignore_ascii_case("authorization")
        {
            let quote = if is_quoted { &value[..1] } else { "" };
            out.extend([&text[done..from], quote, MASK, quote]);
            (done, from) = (end, end);
        }
    }
    out + &text[done..]
}

/// Whether a shell line ends in a secret option whose value is on the next line.
pub fn awaits_secret(line: &str) -> bool {
    regex!(r"(?:^|\s)(--[A-Za-z0-9_.-]+)\s+\\$")
        .captures(line.trim_end())
        .is_some_and(|found| PRIVACY.looks_secret(&found[1]))
}

pub fn without_first_value(line: &str) -> String {
    regex!(r#"^(\s*)(?:"[^"]*"|'[^']*'|[^\s-]\S*)"#)
        .replace(line, format!("${{1}}{MASK}"))
        .into_owned()
}
