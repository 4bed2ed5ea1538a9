//! A command that has ended, and the claims that a test can make on it.

#[derive(Debug)]
pub struct Done {
    /// -1 if a signal killed it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Done {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}", self.output());
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.contains(words), "no `{words}` in {}", self.output());
        self
    }

    #[track_caller]
    pub fn omits(self, words: &str) -> Self {
        assert!(!self.contains(words), "`{words}` in {}", self.output());
        self
    }

    /// Both streams, for the message of a test that failed.
    pub fn output(&self) -> String {
        format!("stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr)
    }

    fn contains(&self, words: &str) -> bool {
        self.stdout.contains(words) || self.stderr.contains(words)
    }
}
