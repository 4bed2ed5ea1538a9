//! The kernel log's Xids, as events. One crash prints several lines for each SM, and then others as it is cleaned up.

use super::line::{Line, LinesAbove, captured};
use super::parser::{LineClaim, LineParser, ParsedLog};
use crate::base::text::{clip, regex};
use crate::ingest::{limits, wording};
use crate::knowledge::{Suspect, Xid, XidRole};
use crate::model::{Access, Address, GpuEvent, Kind, Origin, Record, extend_unique};
use std::collections::{BTreeMap, HashSet};

/// Lines of one event are no further apart than this. A context switch times out some seconds after a fault.
const EVENT_SECONDS: f64 = 6.0;
/// The Xid that ends a crash, when the driver stops the process's channel.
const CHANNEL_STOPPED: u32 = 43;

const MARKER: &str = "NVRM: Xid";
const PAGE_FAULT: u32 = 31;

struct OpenEvent {
    event: GpuEvent,
    latest: Option<LogTime>,
    /// One for each Xid, and for each different exception of an Xid 13.
    records: Vec<Record>,
    /// The SMs that have reported an exception.
    units: HashSet<String>,
}

/// The SM that a line is about, and its exception.
fn warp_exception(words: &str) -> Option<[&str; 2]> {
    Some(
        regex!(r"Warp Exception on (\([^)]*\)): *(.*)")
            .captures(words)?
            .extract()
            .1,
    )
}

fn exception_of(record: &Record) -> Option<&str> {
    let [_, exception] = warp_exception(record.details.first()?)?;
    Some(exception)
}

impl OpenEvent {
    fn new(line: &XidLine) -> OpenEvent {
        let event = GpuEvent {
            gpu: line.gpu.clone(),
            time: line.time.as_ref().map(|time| time.text.clone()),
            ..GpuEvent::default()
        };
        OpenEvent {
            event,
            latest: None,
            records: Vec::new(),
            units: HashSet::new(),
        }
    }

    fn is_over_at(&self, line: &XidLine) -> bool {
        // Machines of one make have their GPUs at the same addresses.
        let first = self.records.first();
        if first.is_some_and(|first| first.logged_by != line.record.logged_by) {
            return true;
        }
        if let (Some(latest), Some(now)) = (&self.latest, &line.time)
            && (latest.day != now.day || (now.seconds - latest.seconds).abs() > EVENT_SECONDS)
        {
            return true;
        }
        // Failing hardware takes down every process on the GPU, so only a program's own fault starts anew.
        let xid = Xid::of(&line.record);
        if xid.is_about_the_gpu() || xid.role == XidRole::Note {
            return false;
        }
        let pid = line.record.pids.first().copied();
        let is_other_process = pid.is_some() && self.event.pid.is_some() && pid != self.event.pid;
        let was_stopped = xid.role == XidRole::Cause && self.event.xids.contains(&CHANNEL_STOPPED);
        let unit_repeats =
            warp_exception(&line.words).is_some_and(|[unit, _]| self.units.contains(unit));
        is_other_process || was_stopped || unit_repeats
    }

    fn add(&mut self, line: XidLine) {
        if let Some([unit, _]) = warp_exception(&line.words)
            && self.units.len() < limits::WRITERS
        {
            self.units.insert(unit.to_owned());
        }
        if self.event.xids.len() < limits::NOTES {
            extend_unique(&mut self.event.xids, [line.number]);
        }
        if Xid::of(&line.record).suspects_the_card() {
            self.event.suspects_the_card = true;
        }
        self.event.pid = self.event.pid.or(line.record.pids.first().copied());
        self.event.process = self.event.process.take().or(line.process);
        self.latest = line.time;
        self.add_record(line.record);
    }

    fn add_record(&mut self, record: Record) {
        let exception = exception_of(&record);
        for known in &mut self.records {
            if known.xid != record.xid || is_note(known) != is_note(&record) {
                continue;
            }
            match (exception_of(known), exception) {
                (Some(old), Some(new)) if old != new => continue,
                (None, Some(_)) => *known = record,
                _ => {}
            }
            return;
        }
        if self.records.len() < limits::NOTES {
            self.records.push(record);
        }
    }
}

fn is_note(record: &Record) -> bool {
    Xid::of(record).role == XidRole::Note
}

fn is_cause(record: &Record) -> bool {
    Xid::of(record).role == XidRole::Cause
}

#[derive(Default)]
pub struct XidParser {
    /// By GPU.
    open: BTreeMap<String, OpenEvent>,
    saw_cause: bool,
    /// From events that only say that something stopped.
    without_cause: Vec<Record>,
}

impl XidParser {
    fn close(&mut self, open: OpenEvent, parsed: &mut ParsedLog) {
        let has_cause = open.records.iter().any(is_cause);
        self.saw_cause |= has_cause;
        for mut record in open.records {
            // Often only an event's last line names its process.
            extend_unique(&mut record.pids, open.event.pid);
            if has_cause || self.without_cause.len() >= limits::FINDINGS {
                parsed.push(record);
            } else {
                self.without_cause.push(record);
            }
        }
        parsed.facts.gpu_event(open.event);
    }
}

impl LineParser for XidParser {
    fn phrases(&self) -> Vec<&'static str> {
        vec![MARKER]
    }

    fn read(&mut self, line: &Line, _: LinesAbove, parsed: &mut ParsedLog) -> LineClaim {
        let Some(mut xid) = xid_line(&line.whole) else {
            return LineClaim::Passed;
        };
        xid.record.offset = line.offset;
        let is_over = self
            .open
            .get(&xid.gpu)
            .is_some_and(|open| open.is_over_at(&xid));
        if is_over && let Some(open) = self.open.remove(&xid.gpu) {
            self.close(open, parsed);
        } else if self.open.len() > limits::NOTES
            && let Some((_, open)) = self.open.pop_first()
        {
            self.close(open, parsed);
        }
        let open = self
            .open
            .entry(xid.gpu.clone())
            .or_insert_with(|| OpenEvent::new(&xid));
        open.add(xid);
        LineClaim::Taken
    }

    fn end(&mut self, parsed: &mut ParsedLog) {
        for open in std::mem::take(&mut self.open).into_values() {
            self.close(open, parsed);
        }
        for mut record in std::mem::take(&mut self.without_cause) {
            // Another time's or another GPU's stop is no aftermath of the fault, and says too little to stand beside it.
            // A memory error says enough by itself.
            if self.saw_cause && Xid::of(&record).suspect != Suspect::Recoverable {
                record.kind = Kind::ApiError;
            }
            parsed.push(record);
        }
    }
}

struct XidLine {
    record: Record,
    number: u32,
    /// The GPU's PCI address.
    gpu: String,
    time: Option<LogTime>,
    process: Option<String>,
    /// What follows the number.
    words: String,
}

struct LogTime {
    /// As the log writes it.
    text: String,
    /// The text without the time of day. Only times of one day can be compared.
    day: String,
    seconds: f64,
}

/// The record for an Xid line.
pub fn parse_xid(line: &str) -> Option<Record> {
    Some(xid_line(line)?.record)
}

fn xid_line(line: &str) -> Option<XidLine> {
    let (prefix, rest) = line.split_once(MARKER)?;
    let (_, [gpu, number, words]) = regex!(r"^ \((?:PCI:)?([^)]*)\): ([0-9]+),? ?(.*)")
        .captures(rest)?
        .extract();
    let number = cause_of_clean_up(words).or(number.parse().ok())?;
    let message = format!("Xid {number}: {}", Xid::get(number).meaning);
    let mut record = Record::new(Origin::KernelLog, kind_of(number, words), &message);
    record.xid = Some(number);
    record.logged_by = host_in(prefix);
    if record.kind == Kind::ApiError {
        record.message += " (not fatal)";
    }
    let said = regex!(r"pid='?<unknown>'?, (?:name=<unknown>, )?").replace(words, "");
    record
        .details
        .push(format!("GPU {}: {}", clip(gpu, 40), clip(&said, 300)));
    if let Some(pid) = regex!(r"pid='?([0-9]+)").captures(words) {
        record.pids.extend(pid[1].parse::<u32>());
    }
    // Other Xids print registers and physical addresses, which are not the program's.
    if number == PAGE_FAULT {
        read_page_fault(words, &mut record);
    }
    let process = regex!(r"name=([^,<]{1,40})").captures(words);
    Some(XidLine {
        record,
        number,
        gpu: clip(gpu, 40).into_owned(),
        time: time_in(prefix),
        process: process.map(|name| name[1].to_owned()),
        words: clip(words, 300).into_owned(),
    })
}

/// The machine that syslog or the journal names, or that pdsh puts in front of `dmesg`'s lines.
fn host_in(prefix: &str) -> Option<String> {
    let host = regex!(concat!(
        r"[0-9]{2}:[0-9]{2}:[0-9]{2}\S* ([A-Za-z][A-Za-z0-9._-]*) kernel: ",
        r"|^([A-Za-z][A-Za-z0-9._-]*[0-9]): \["
    ));
    captured(host, prefix).filter(|host| host != "localhost")
}

/// A clean-up line may be all that was pasted of a failure of the GPU, which it names.
fn cause_of_clean_up(words: &str) -> Option<u32> {
    let cause = captured(regex!(r"caused by previous Xid ([0-9]+)"), words)?;
    if Xid::get(cause).is_about_the_gpu() {
        Some(cause)
    } else {
        None
    }
}

/// An NVLink error that says it is not fatal is only a note, as a failed call is.
fn kind_of(number: u32, words: &str) -> Kind {
    if regex!(r"(?i-u)\bnon-?fatal\b").is_match(words) {
        return Kind::ApiError;
    }
    match Xid::get(number).suspect {
        Suspect::Hardware | Suspect::Recoverable => Kind::GpuHardware,
        Suspect::Driver => Kind::GpuDriver,
        _ if number == PAGE_FAULT => Kind::IllegalAddress,
        _ => wording::exception_kind(words).unwrap_or(Kind::HardwareException),
    }
}

fn read_page_fault(words: &str, record: &mut Record) {
    if let Some(page) = regex!(r"faulted @ (0x[0-9a-fA-F_]+)").captures(words) {
        record.address = Address::parse(&page[1]);
    }
    if let Some(access) = regex!(r"ACCESS_TYPE_(?:VIRT_)?([A-Z]+)").captures(words) {
        record.access = Access::parse(&access[1]);
    }
}

/// The date and time of `dmesg -T`, syslog or the journal, or else the seconds since the machine started.
fn time_in(prefix: &str) -> Option<LogTime> {
    let clock = regex!(concat!(
        r"(?:(?<day>[0-9]{4}-[0-9]{2}-[0-9]{2}|[A-Z][a-z]{2} +[0-9]{1,2})[T ])?",
        r"(?<hours>[0-9]{2}):(?<minutes>[0-9]{2}):(?<seconds>[0-9]{2})"
    ));
    if let Some(found) = clock.captures(prefix) {
        let part = |name: &str| found[name].parse::<f64>().unwrap_or_default();
        return Some(LogTime {
            text: found[0].replacen('T', " ", 1),
            day: found.name("day").map_or("", |day| day.as_str()).to_owned(),
            seconds: part("hours") * 3600.0 + part("minutes") * 60.0 + part("seconds"),
        });
    }
    let uptime = regex!(r"\[ *([0-9]{1,12}\.[0-9]+)\]").captures(prefix)?;
    let seconds: f64 = uptime[1].parse().ok()?;
    Some(LogTime {
        text: format!("{seconds:.0} s after boot"),
        day: String::new(),
        seconds,
    })
}
