//! A batch as it goes: bars on a terminal, a line per event elsewhere, and results saved along the way.

use super::Task;
use crate::{analysis, console, text};
use anyhow::Result;
use indicatif::{MultiProgress, ProgressBar};
use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

const REDRAW: Duration = Duration::from_millis(200);

pub struct Progress<'a> {
    folder: &'a Path,
    options: &'a analysis::ReadOptions,
    /// Only on a terminal.
    bars: Option<MultiProgress>,
    overall: ProgressBar,
    running: HashMap<String, (ProgressBar, Instant)>,
    unsaved: bool,
    next_save: Instant,
}

impl<'a> Progress<'a> {
    pub fn new(
        folder: &'a Path,
        options: &'a analysis::ReadOptions,
        total: usize,
        done: usize,
    ) -> Self {
        let bars = console::is_watched().then(MultiProgress::new);
        let overall = console::bar("[{bar:30}] {pos}/{len} jobs, {elapsed}", total as u64)
            .with_position(done as u64);
        let overall = bars.iter().fold(overall, |overall, bars| bars.add(overall));
        bars.iter().for_each(|_| overall.enable_steady_tick(REDRAW));
        Progress {
            folder,
            options,
            bars,
            overall,
            running: HashMap::new(),
            unsaved: false,
            next_save: Instant::now(),
        }
    }

    pub fn say(&self, message: String) {
        match &self.bars {
            Some(bars) => bars.suspend(|| console::say(message)),
            None => console::say(message),
        }
    }

    pub fn started(&mut self, task: &Task, gpus: &[String]) {
        let on = if gpus.is_empty() {
            String::new()
        } else {
            format!(" on GPU {}", gpus.join(","))
        };
        let label = text::printable(&format!("{}{on}", task.entry.id)).into_owned();
        let bar = match &self.bars {
            Some(bars) => bars.insert_from_back(
                1,
                console::bar("{spinner} {elapsed:>4} {wide_msg}", 0).with_message(label),
            ),
            None => {
                console::say(format!("started {label}"));
                ProgressBar::hidden()
            }
        };
        self.bars
            .iter()
            .for_each(|_| bar.enable_steady_tick(REDRAW));
        self.running
            .insert(task.entry.folder.clone(), (bar, Instant::now()));
    }

    pub fn finished(&mut self, task: &Task) -> Result<()> {
        let time = self.running.remove(&task.entry.folder).map(|(bar, since)| {
            bar.finish_and_clear();
            self.bars.iter().for_each(|bars| bars.remove(&bar));
            format!(" in {}", text::duration(since.elapsed().as_secs_f64()))
        });
        self.overall.inc(1);
        let state = analysis::job_state(&task.folder(self.folder), &task.entry, self.options)?;
        let count = format!(
            "[{}/{}]",
            self.overall.position(),
            self.overall.length().unwrap_or(0)
        );
        self.say(format!(
            "{count} {}: {}{}",
            task.entry.id,
            state.word(),
            time.unwrap_or_default()
        ));
        self.unsaved = true;
        self.save_if_due()
    }

    /// Each job's own result is saved as it ends. The combined report reads them all, so it gets at most 2% of the time.
    pub fn save_if_due(&mut self) -> Result<()> {
        if self.unsaved && Instant::now() >= self.next_save {
            let since = Instant::now();
            super::save(self.folder, self.options)?;
            (self.unsaved, self.next_save) = (false, Instant::now() + since.elapsed() * 50);
        }
        Ok(())
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.running
            .values()
            .map(|(bar, _)| bar)
            .chain([&self.overall])
            .for_each(ProgressBar::finish_and_clear);
    }
}
