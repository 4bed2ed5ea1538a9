//! The driver's Xid lines in the kernel log.

use super::line::{Line, LinesAbove};
use super::parser::{LineClaim, LineParser, ParsedLog};
use crate::ingest::wording;
use crate::knowledge::{Suspect, Xid};
use crate::model::{Access, Address, Kind, Origin, Record};
use crate::text::{clip, regex};

const XID: &str = "NVRM: Xid";

/// The record for an Xid line.
pub fn parse(line: &str) -> Option<Record> {
    if !line.contains(XID) {
        return None;
    }
    let found = regex!(r"NVRM: Xid \((?:PCI:)?([^)]*)\): ([0-9]+),? ?(.*)").captures(line)?;
    let number = found[2].parse().ok()?;
    let rest = &found[3];
    let xid = Xid::get(number);
    let kind = match xid.suspect {
        Suspect::Hardware | Suspect::Recoverable => Kind::GpuHardware,
        Suspect::Driver => Kind::GpuDriver,
        _ if number == 31 => Kind::IllegalAddress,
        _ => wording::exception_kind(rest).unwrap_or(Kind::HardwareException),
    };
    let mut record = Record::new(
        Origin::KernelLog,
        kind,
        &format!("Xid {number}: {}", xid.meaning),
    );
    record.xid = Some(number);
    record
        .details
        .push(format!("GPU {}: {}", &found[1], clip(rest, 300)));
    record.pids.extend(
        regex!(r"pid='?([0-9]+)")
            .captures(rest)
            .and_then(|pid| pid[1].parse::<u32>().ok()),
    );
    // Other Xids print registers and physical addresses, which are not the program's.
    if number == 31 {
        record.address = regex!(r"faulted @ (0x[0-9a-fA-F_]+)")
            .captures(rest)
            .and_then(|page| Address::parse(&page[1]));
        record.access = regex!(r"ACCESS_TYPE_(?:VIRT_)?([A-Z]+)")
            .captures(rest)
            .and_then(|access| Access::parse(&access[1]));
    }
    Some(record)
}

pub struct XidParser;

impl LineParser for XidParser {
    fn phrases(&self) -> Vec<&'static str> {
        vec![XID]
    }

    fn read(&mut self, line: &Line, _: LinesAbove, parsed: &mut ParsedLog) -> LineClaim {
        let Some(mut record) = parse(&line.whole) else {
            return LineClaim::Passed;
        };
        record.offset = line.offset;
        parsed.push(record);
        LineClaim::Taken
    }
}
