//! Counting the signals that ask cutriage to stop. The first gives the job its time, and the second ends it,
//! so one signal that arrives by two ways must not count twice.

use super::events::CaughtSignal;
use crate::os;
use std::time::{Duration, Instant};

/// `timeout` and some shells send one signal twice, this close together.
const SENT_TWICE: Duration = Duration::from_millis(25);
/// A scheduler signals every process of a job, and our parent may pass its own copy on within this time.
const PASSED_ON: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopCount {
    First,
    /// The first one again.
    Copy,
    /// Or any later one.
    Second,
}

/// When the first signal came by each way.
#[derive(Default)]
pub struct StopSignals {
    from_parent: Option<Instant>,
    from_elsewhere: Option<Instant>,
}

impl StopSignals {
    pub fn count(&mut self, signal: CaughtSignal) -> StopCount {
        let is_from_parent = signal.sender == Some(std::os::unix::process::parent_id());
        let (same_way, other_way) = if is_from_parent {
            (&mut self.from_parent, self.from_elsewhere)
        } else {
            (&mut self.from_elsewhere, self.from_parent)
        };
        let count = match (*same_way, other_way) {
            (None, None) => StopCount::First,
            (Some(first), _) if signal.at - first <= SENT_TWICE => StopCount::Copy,
            (None, Some(first)) if signal.at - first <= PASSED_ON => StopCount::Copy,
            _ => StopCount::Second,
        };
        same_way.get_or_insert(signal.at);
        count
    }
}

/// What to say at the first signal. `jobs` is such as `the job`.
pub fn waiting_message(signal: CaughtSignal, jobs: &str) -> String {
    let name = os::signal_name(signal.number);
    let again = if signal.from_keyboard {
        "Ctrl-C again, or any second signal,"
    } else {
        "A second signal"
    };
    format!("{name}: waiting for {jobs} to stop. {again} ends {jobs} at once.")
}

#[cfg(test)]
mod tests {
    use super::StopCount::{Copy, First, Second};
    use super::*;

    const PARENT: bool = true;
    const OTHER: bool = false;

    /// Each arrival is who sent it, and after how many milliseconds.
    fn counts(arrivals: &[(bool, u64)]) -> Vec<StopCount> {
        let start = Instant::now();
        let mut signals = StopSignals::default();
        let count = |&(is_from_parent, after): &(bool, u64)| {
            signals.count(CaughtSignal {
                number: libc::SIGTERM,
                from_keyboard: false,
                sender: is_from_parent.then(std::os::unix::process::parent_id),
                at: start + Duration::from_millis(after),
            })
        };
        arrivals.iter().map(count).collect()
    }

    #[test]
    fn a_signal_that_is_sent_twice_at_once_counts_once() {
        assert_eq!(
            counts(&[(PARENT, 0), (PARENT, 1), (PARENT, 100)]),
            [First, Copy, Second]
        );
    }

    #[test]
    fn a_signal_that_our_parent_also_passes_on_counts_once() {
        assert_eq!(
            counts(&[(OTHER, 0), (PARENT, 300), (PARENT, 600)]),
            [First, Copy, Second]
        );
        assert_eq!(counts(&[(PARENT, 0), (OTHER, 300)]), [First, Copy]);
    }

    #[test]
    fn a_later_signal_is_the_second_whoever_sends_it() {
        assert_eq!(counts(&[(OTHER, 0), (PARENT, 2000)]), [First, Second]);
        assert_eq!(counts(&[(OTHER, 0), (OTHER, 100)]), [First, Second]);
    }
}
