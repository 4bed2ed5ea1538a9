//! What a launcher says when its job fails: which rank was first, and how that ended.

use super::line::{Line, LineWriter, LinesAbove, captured};
use super::parser::{LineClaim, LineParser, ParsedLog};
use crate::base::text::regex;
use crate::ingest::facts::{BlameTrust, BlamedRank, Facts, ProcessDeath};
use crate::ingest::limits;
use crate::knowledge::{ENDINGS, signal_called};
use std::collections::BTreeMap;

const ROOT_CAUSE: &str = "Root Cause (first observed failure)";
/// torchrun gives the rank and its exit code within this many lines of that heading, with other nodes' lines between.
const ROOT_CAUSE_LINES: u32 = 256;
/// In torchrun's list of failures, the line that has a rank. The one above it has the host.
const FAILED_RANK: &str = "(local_rank: ";
const ABORTS: &[&str] = &["MPI_Abort", "MPI_ABORT", "process rank"];
const EXITS: &[&str] = &["(exitcode", "srun: error", " terminated with "];

#[derive(Default)]
pub struct LauncherParser {
    root_cause_lines_left: u32,
    /// Each node's torchrun prints its own. The value is its rank, once that has been read.
    open_root_causes: BTreeMap<LineWriter, Option<u32>>,
}

impl LauncherParser {
    fn read_root_cause(&mut self, line: &Line, facts: &mut Facts) {
        let text = line.text();
        if let Some(its_rank) = self.open_root_causes.get_mut(&line.writer) {
            if let Some(rank) = captured(regex!(r"rank +: ([0-9]+) \(local_rank"), text) {
                *its_rank = Some(rank);
                let trust = BlameTrust::RootCause;
                facts.blame(BlamedRank { rank, trust });
            } else if let Some(code) = captured(regex!(r"exitcode +: (-?[0-9]+) \(pid"), text) {
                facts.note_death(ProcessDeath {
                    rank: self.open_root_causes.remove(&line.writer).flatten(),
                    is_root_cause: true,
                    ..death_with_code(code)
                });
            }
        }
        self.root_cause_lines_left -= 1;
        if self.root_cause_lines_left == 0 {
            self.open_root_causes.clear();
        }
    }
}

impl LineParser for LauncherParser {
    fn phrases(&self) -> Vec<&'static str> {
        let mut phrases = [&[ROOT_CAUSE, FAILED_RANK], ABORTS, EXITS].concat();
        phrases.extend(ENDINGS.ending.iter().map(|line| line.phrase.as_str()));
        phrases
    }

    fn is_following(&self) -> bool {
        !self.open_root_causes.is_empty()
    }

    fn read(&mut self, line: &Line, above: LinesAbove, parsed: &mut ParsedLog) -> LineClaim {
        let text = line.text();
        if parsed.facts.hosts_of_ranks.len() < limits::WRITERS {
            parsed
                .facts
                .hosts_of_ranks
                .extend(rank_and_host(line, above));
        }
        if text.contains(ROOT_CAUSE) {
            self.root_cause_lines_left = ROOT_CAUSE_LINES;
            if self.open_root_causes.len() < limits::WRITERS {
                self.open_root_causes.insert(line.writer, None);
            }
        } else if self.is_following() {
            self.read_root_cause(line, &mut parsed.facts);
        }
        // The prefix of torchrun's own line numbers its node, and only on the first is a local rank the job's.
        let is_rank_unknown =
            text.contains("local_rank") && line.writer.rank.is_some_and(|node| node > 0);
        if let Some(blamed) = blamed_in(text).filter(|_| !is_rank_unknown) {
            parsed.facts.blame(blamed);
        }
        if let Some(mut death) = death_in(text) {
            death.rank = death.rank.filter(|_| !is_rank_unknown);
            parsed.facts.note_death(death);
        }
        LineClaim::Passed
    }
}

fn rank_and_host(line: &Line, above: LinesAbove) -> Option<(u32, String)> {
    let rank = captured(regex!(r"^ *rank +: ([0-9]+) \(local_rank"), line.text())?;
    let earlier = above.upwards().next()?;
    let host = captured(regex!(r"^ *host +: ([A-Za-z0-9._-]+)$"), earlier.text())?;
    (earlier.writer == line.writer).then_some((rank, host))
}

fn blamed_in(text: &str) -> Option<BlamedRank> {
    let blame = |pattern: &regex::Regex, trust: BlameTrust| {
        let rank = captured(pattern, text)?;
        Some(BlamedRank { rank, trust })
    };
    if ABORTS.iter().any(|phrase| text.contains(phrase)) {
        let aborted = regex!(concat!(
            r"\[Rank ([0-9]+)\]|\(rank ([0-9]+) in comm|invoked on rank ([0-9]+)",
            r"|process rank ([0-9]+)|- process ([0-9]+)"
        ));
        blame(aborted, BlameTrust::Aborted)
    } else if EXITS.iter().any(|phrase| text.contains(phrase)) {
        let exited = regex!(concat!(
            r"failed \(exitcode: -?[0-9]+\) local_rank: ([0-9]+)",
            r"|: task ([0-9]+): (?:Exited|Aborted|Segm)",
            // mp.spawn, and Lightning.
            r"|[Pp]rocess ([0-9]+) terminated with (?:the following|signal|exit code)",
            r"|\[rank: ([0-9]+)\] Child process with PID"
        ));
        blame(exited, BlameTrust::FirstToExit)
    } else {
        None
    }
}

fn death_in(text: &str) -> Option<ProcessDeath> {
    let mut kinds = ENDINGS
        .ending
        .iter()
        .filter(|kind| text.contains(&kind.phrase));
    let found = kinds.find_map(|kind| kind.pattern().captures(text))?;
    let group = |name: &str| found.name(name).map(|group| group.as_str());
    let mut death = match group("code") {
        Some(code) => death_with_code(code.parse().ok()?),
        None => ProcessDeath {
            signal: group("signal").and_then(signal_called),
            ..ProcessDeath::default()
        },
    };
    death.rank = group("rank").and_then(|rank| rank.parse().ok());
    Some(death)
}

/// Python gives a signal as a negative code.
fn death_with_code(code: i32) -> ProcessDeath {
    let mut death = ProcessDeath::default();
    if code < 0 {
        death.signal = code.checked_neg();
    } else {
        death.exit_code = Some(code);
    }
    death
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_launchers_line_gives_the_rank_and_how_it_ended() {
        for (line, rank, signal, exit_code) in [
            (
                "failed (exitcode: -9) local_rank: 2 (pid: 7) of binary: python",
                Some(2),
                Some(9),
                None,
            ),
            (
                "ProcessExitedException: process 1 terminated with signal SIGSEGV",
                Some(1),
                Some(11),
                None,
            ),
            (
                "ProcessExitedException: process 1 terminated with exit code 3",
                Some(1),
                None,
                Some(3),
            ),
            (
                "[rank: 4] Child process with PID 7 terminated with code -7. Forcefully",
                Some(4),
                Some(7),
                None,
            ),
            (
                "[ERROR] ['python', 'a.py'] exits with return code = -11",
                None,
                Some(11),
                None,
            ),
            (
                "subprocess.CalledProcessError: Command 'a' died with <Signals.SIGKILL: 9>.",
                None,
                Some(9),
                None,
            ),
            (
                "srun: error: n2: task 9: Bus error (core dumped)",
                Some(9),
                Some(7),
                None,
            ),
            (
                "srun: error: n2: task 9: Exited with exit code 2",
                Some(9),
                None,
                Some(2),
            ),
            (
                "srun: error: n2: tasks 8-11,14: Killed",
                None,
                Some(9),
                None,
            ),
            (
                "srun: error: n2: task 9: Out Of Memory",
                Some(9),
                Some(9),
                None,
            ),
            (
                "mpirun noticed that process rank 3 with PID 0 on node n1 exited on signal 6 (Aborted).",
                Some(3),
                Some(6),
                None,
            ),
            (
                "prterun noticed that process rank 3 with PID 8 on node n1 exited on",
                Some(3),
                None,
                None,
            ),
            (
                "YOUR APPLICATION TERMINATED WITH THE EXIT STRING: Killed (signal 9)",
                None,
                Some(9),
                None,
            ),
            (
                "Worker proc VllmWorker-5 died unexpectedly, shutting down executor.",
                Some(5),
                None,
                None,
            ),
            (
                "Subprocess scheduler_0 (pid=8) crashed with exit code -6",
                None,
                Some(6),
                None,
            ),
        ] {
            let death = death_in(line).expect(line);
            assert_eq!(
                (death.rank, death.signal, death.exit_code),
                (rank, signal, exit_code),
                "{line}"
            );
        }
    }
}
