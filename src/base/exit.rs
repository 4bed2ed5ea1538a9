//! Exit codes, which scripts rely on. `judge` chooses among them.

pub const CLEAN: i32 = 0;
pub const FAILED: i32 = 1;
pub const INCONCLUSIVE: i32 = 98;
pub const FAULT: i32 = 99;
pub const TIMED_OUT: i32 = 124;
pub const OUR_ERROR: i32 = 125;
pub const CANNOT_RUN: i32 = 126;
pub const NOT_FOUND: i32 = 127;

/// COMMAND could not be started. Every other error is `OUR_ERROR`.
#[derive(Debug)]
pub struct NotStarted {
    pub code: i32,
    pub message: String,
}

impl NotStarted {
    pub fn new(program: &std::ffi::OsStr, error: &std::io::Error) -> Self {
        let name = program.to_string_lossy();
        let exists = std::path::Path::new(program).exists();
        let (code, problem) = match error.kind() {
            std::io::ErrorKind::NotFound if exists && name.contains('/') => (
                CANNOT_RUN,
                "cannot be run: the interpreter on its first line is missing".into(),
            ),
            std::io::ErrorKind::NotFound if exists => (
                NOT_FOUND,
                format!("command not found. To run the file here, write ./{name}"),
            ),
            std::io::ErrorKind::NotFound if name.contains('=') => (
                NOT_FOUND,
                "command not found. Set variables before `cutriage`, or after `cutriage env`"
                    .into(),
            ),
            std::io::ErrorKind::NotFound => (
                NOT_FOUND,
                "command not found. Check its spelling, and that its environment is active".into(),
            ),
            _ => (
                CANNOT_RUN,
                format!("cannot be run: {error}. Check that it is a file with its run bit set"),
            ),
        };
        NotStarted {
            code,
            message: format!("{name}: {problem}"),
        }
    }
}

impl std::fmt::Display for NotStarted {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for NotStarted {}
