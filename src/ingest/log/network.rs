//! NCCL's and gloo's lines about the network itself. `profiles/network.toml` says what each one shows.

use super::line::{Line, LinesAbove};
use super::parser::{LineClaim, LineParser, ParsedLog};
use crate::base::text::clip;
use crate::knowledge::NETWORK;

#[derive(Default)]
pub struct NetworkParser {
    /// The last line that says that a port went down.
    port_down: Option<String>,
    port_came_back: bool,
    a_process_has_ended: bool,
}

/// Without NCCL's host, process and source line in front.
fn words_of(line: &Line) -> String {
    let words = line.text().rsplit("NCCL WARN ").next().unwrap_or_default();
    clip(words.trim(), 200).into_owned()
}

impl LineParser for NetworkParser {
    fn phrases(&self) -> Vec<&'static str> {
        let kinds = [
            &NETWORK.broken,
            &NETWORK.unanswered,
            &NETWORK.port_down,
            &NETWORK.ending,
            &NETWORK.node_failed,
            &NETWORK.whole_job,
        ];
        let phrases = kinds.into_iter().flat_map(|kind| &kind.phrases);
        phrases.map(String::as_str).collect()
    }

    fn read(&mut self, line: &Line, _: LinesAbove, parsed: &mut ParsedLog) -> LineClaim {
        let text = &line.whole;
        let signs = &mut parsed.facts.network;
        let had_a_sign = signs.outage.is_some() || signs.unanswered.is_some();
        if NETWORK.broken.is(text) {
            signs.outage.get_or_insert_with(|| words_of(line));
        } else if NETWORK.unanswered.is(text) {
            signs.unanswered.get_or_insert_with(|| words_of(line));
        } else if NETWORK.port_down.is(text) {
            self.port_down = Some(words_of(line));
            self.port_came_back = false;
        } else if NETWORK.port_up.is(text) {
            self.port_came_back = true;
        } else if NETWORK.node_failed.is(text) {
            signs.has_other_failure = true;
        } else if NETWORK.ending.is(text) {
            self.a_process_has_ended = true;
        } else if NETWORK.whole_job.is(text) {
            signs.log_is_of_whole_job = true;
        }
        let has_a_sign = signs.outage.is_some() || signs.unanswered.is_some();
        let follows_an_end = self.a_process_has_ended || parsed.facts.death.is_some();
        if has_a_sign && !had_a_sign && follows_an_end {
            signs.has_other_failure = true;
        }
        LineClaim::Passed
    }

    fn end(&mut self, parsed: &mut ParsedLog) {
        let signs = &mut parsed.facts.network;
        if !self.port_came_back || signs.unanswered.is_some() {
            signs.outage = self.port_down.take().or(signs.outage.take());
        }
    }
}
