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
