//! Launchers that run any program once for each rank, such as mpirun and srun.

use super::invocation::Invocation;
use super::line::{Stretch, Word, WordSpan};
use super::recognised::Recognised;
use super::{container, size};
use anyhow::{Result, bail};

/// Puts the wrapper in front of the program of each segment.
pub fn hook(call: &Invocation, found: &mut Recognised) -> Result<Vec<Stretch>> {
    let command = call.command;
    let name = command.program_name(call.span.start);
    let mut stretches = vec![Stretch::Words(
        command.copy(call.span.start..call.first_option),
    )];
    let mut total = Some(0u32);
    for segment in segments(call) {
        let options = call.options_in(segment.clone())?;
        if let Some(option) = options.last(&call.launcher.meanings.program_file) {
            bail!(
                "with {}, {name} reads its programs from a file, where cutriage cannot get in front of them.\n\
                 Put `cutriage rank --out DIR --` in front of each program there, then run `cutriage report DIR`",
                command.text(option.at)
            );
        }
        total = match (total, size::read(call.launcher, &options, found)) {
            (Some(before), Some(more)) => Some(before.saturating_add(more)),
            _ => None,
        };
        let own_words = container::with_our_mounts(call, segment.start, &options, found);
        stretches.push(Stretch::Words(own_words));
        let is_last = segment.end == call.span.end;
        // srun lets the components of one job share the last one's program.
        if is_last || options.end < segment.end {
            stretches.push(Stretch::EachRank(options.end..segment.end));
        }
        if !is_last {
            stretches.push(Stretch::Words(vec![Word::plain(":")]));
        }
    }
    found.add_launcher(&name, &call.launcher.rank_variables, total);
    Ok(stretches)
}

/// The stretches between the `:` words.
fn segments(call: &Invocation) -> Vec<WordSpan> {
    let mut segments = Vec::new();
    let mut start = call.first_option;
    if call.launcher.has_segments {
        while let Some(colon) = call.command.find(":", start..call.span.end) {
            segments.push(start..colon);
            start = colon + 1;
        }
    }
    segments.push(start..call.span.end);
    segments
}
