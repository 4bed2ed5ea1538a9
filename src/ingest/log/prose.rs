//! Telling a line that reports an error from one that only mentions it.

use crate::text::regex;

/// Code and advice quote error messages without being one.
pub fn is_source_code(text: &str) -> bool {
    let heading = regex!(r"^#+ (?:\S*Error: |CUDA error)");
    let code = regex!(concat!(
        // A statement, perhaps behind a listing's line number or pytest's mark.
        r"^\s*(?:(?:-+> *)?[0-9]+ +|>\s+)?",
        r#"(?:(?:el)?if .*["'].* in |if ?\(|case |except |assert |with .*(?:[Rr]aises)|raise |#|//)"#,
        r"|assertRaises|::.*\] (?:PASSED|SKIPPED|XFAIL)|Search for `cudaError"
    ));
    code.is_match(text) && !heading.is_match(text)
}

/// A library's warning can name an error that has not happened. `lead` is what stands before the name.
pub fn foretells(lead: &str) -> bool {
    let warning = regex!(concat!(
        r"(?i-u)\b(?:if you (?:see|get|hit|encounter|run into)",
        r"|(?:may|might|can|could) (?:cause|lead to|result in|fail with|crash with)",
        r"|to (?:avoid|prevent|work around))\b[ -\-/-~]{0,40}$"
    ));
    warning.is_match(lead)
}
