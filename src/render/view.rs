//! How much of a report to show.

#[derive(Clone, Copy, Default)]
pub struct View {
    /// Also show follow-on, harmless and suppressed records, and whole stacks.
    pub all: bool,
    /// The terminal's width, to wrap prose at.
    pub width: Option<usize>,
}

impl View {
    pub const EVERYTHING: View = View {
        all: true,
        width: None,
    };

    /// How many rows of a kind to show, of which `usual` fit on a screen.
    pub fn most(self, usual: usize) -> usize {
        if self.all { usize::MAX } else { usual }
    }
}
