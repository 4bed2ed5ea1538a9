//! Embedding a file of `profiles/`, and matching text against its lists.

/// Declares a static that holds a parsed file of `profiles/`.
macro_rules! table {
    ($visibility:vis $name:ident: $type:ty = $file:literal) => {
        $visibility static $name: std::sync::LazyLock<$type> = std::sync::LazyLock::new(|| {
            let text = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/profiles/", $file));
            toml::from_str(text).expect(concat!("the embedded ", $file, " is valid"))
        });
    };
}
pub(crate) use table;

pub fn mentions(text: &str, phrases: &[String]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase.as_str()))
}

pub fn starts_with_any(text: &str, starts: &[String]) -> bool {
    starts.iter().any(|start| text.starts_with(start.as_str()))
}
