//! What should have been checked and was not, and the one table of what excuses that.
//!
//! A gap is never deleted. Whoever reads the evidence may say that a circumstance holds, and the table here decides
//! which gaps it covers. That happens as soon as the circumstance is known, since a rank's state depends on the answer.

use crate::model::{Excuse, ExcusedGap, Note, NoteCode, extend_unique};

/// Whether this circumstance accounts for a gap of that kind.
pub fn covers(excuse: Excuse, code: &NoteCode) -> bool {
    match excuse {
        // After a race or a leak the program goes on, so only a dead context is an excuse.
        Excuse::DeadContext => matches!(
            code,
            NoteCode::Crashed
                | NoteCode::PrintLimit
                | NoteCode::ServerFailed
                | NoteCode::ClientFailed
                | NoteCode::NotStopped
        ),
        Excuse::EndedFromOutside => *code == NoteCode::Crashed,
        // With no GPU every process makes no CUDA call, so that is harmless only beside one that did.
        Excuse::GpuWasReached => matches!(code, NoteCode::NoCudaCall | NoteCode::NoGpu),
        Excuse::StepOfASeries => *code == NoteCode::NoMemoryCheck,
        Excuse::OwnError => *code != NoteCode::WrapperError,
    }
}

#[derive(Clone, Debug, Default)]
pub struct Gaps {
    open: Vec<Note>,
    excused: Vec<ExcusedGap>,
}

impl Gaps {
    pub fn of(open: Vec<Note>) -> Gaps {
        Gaps {
            open,
            excused: Vec::new(),
        }
    }

    pub fn open(&self) -> &[Note] {
        &self.open
    }

    pub fn has(&self, code: NoteCode) -> bool {
        self.open.iter().any(|gap| gap.code == code)
    }

    pub fn push(&mut self, gap: Note) {
        self.open.push(gap);
    }

    /// Adds a gap that says more than those that are there.
    pub fn lead_with(&mut self, gap: Note) {
        self.open.insert(0, gap);
    }

    pub fn append(&mut self, more: Gaps) {
        extend_unique(&mut self.open, more.open);
        extend_unique(&mut self.excused, more.excused);
    }

    /// Adds one rank's gaps. A gap that several ranks have is listed once, with all of them.
    pub fn append_for_rank(&mut self, more: Gaps, rank: Option<u32>) {
        for gap in more.open {
            gap.add_to(&mut self.open, rank);
        }
        for mut new in more.excused {
            new.gap.ranks.extend(rank);
            let is_the_same = |known: &&mut ExcusedGap| {
                known.by == new.by && known.gap.message == new.gap.message
            };
            match self.excused.iter_mut().find(is_the_same) {
                Some(known) => extend_unique(&mut known.gap.ranks, new.gap.ranks),
                None => self.excused.push(new),
            }
        }
    }

    /// Says that this circumstance holds for all that the gaps so far are about.
    pub fn consider(&mut self, excuse: Excuse) {
        for gap in self.open.extract_if(.., |gap| covers(excuse, &gap.code)) {
            self.excused.push(ExcusedGap { gap, by: excuse });
        }
    }

    /// Whether there are gaps, and this circumstance would excuse them all.
    pub fn need_only(&self, excuse: Excuse) -> bool {
        !self.open.is_empty() && self.open.iter().all(|gap| covers(excuse, &gap.code))
    }

    /// Whether the sanitizer attached and finished its report, with nothing left out that could be a fault of its own.
    pub fn leave_it_checked(&self) -> bool {
        self.open.iter().all(leaves_it_checked)
    }

    pub(super) fn into_lists(self) -> (Vec<Note>, Vec<ExcusedGap>) {
        (self.open, self.excused)
    }
}

pub fn leaves_it_checked(gap: &Note) -> bool {
    matches!(gap.code, NoteCode::Crashed | NoteCode::PrintLimit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excuse_takes_only_its_own_kinds_of_gap_and_is_recorded() {
        let gap = |code| Note::new(code, "why");
        let mut gaps = Gaps::of(vec![gap(NoteCode::Crashed), gap(NoteCode::NoSummary)]);
        gaps.consider(Excuse::GpuWasReached);
        gaps.consider(Excuse::DeadContext);
        let excused = ExcusedGap {
            gap: gap(NoteCode::Crashed),
            by: Excuse::DeadContext,
        };
        assert_eq!(
            gaps.into_lists(),
            (vec![gap(NoteCode::NoSummary)], vec![excused])
        );
    }
}
