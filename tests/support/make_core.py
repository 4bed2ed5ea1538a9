#!/usr/bin/env python3
"""Writes a synthetic GPU core dump around fixtures/cores/kernels.cubin. The cubin is real; the fault is made up."""

import argparse
import os
import struct
import time
from pathlib import Path

CUBIN = Path(__file__).resolve().parents[2] / "fixtures/cores/kernels.cubin"
KERNEL = "_Z13lookup_tokensPfPKfPKxi"
# The load of row[column], and an instruction a little further on, where the warp stops.
FAULT, STOP = 0x100, 0x150
HEADER = struct.Struct("<IIQQQQIIQQ")
ILLEGAL_ADDRESS = 14
REGS, IMAGE, DEVICES, CONTEXTS, SMS, GRIDS, BLOCKS, WARPS, LANES, MODULES, PREDICATES = 5, 7, *range(9, 18)


def load(cubin, kernel):
    """Gives the code addresses as the driver does, names the kernel, and returns the image and the kernel's address."""
    image = bytearray(cubin)
    (table,), (count, names) = struct.unpack_from("<Q", image, 40), struct.unpack_from("<HH", image, 60)
    sections = [list(HEADER.unpack_from(image, table + 64 * at)) for at in range(count)]

    def name(strings, offset):
        start = sections[strings][4] + offset
        return image[start : image.index(0, start)].decode()

    for at, section in enumerate(sections):
        if name(names, section[0]).startswith(".text."):
            section[3] = 0x7FFE_0000_0000 + (at << 16)
            HEADER.pack_into(image, table + 64 * at, *section)
    symbols = next(section for section in sections if section[1] == 2)
    values, entry = [], None
    for offset in range(symbols[4], symbols[4] + symbols[5], 24):
        label, _, _, home, value = struct.unpack_from("<IBBHQ", image, offset)
        values.append(value + (sections[home][3] if home < count else 0))
        struct.pack_into("<Q", image, offset + 8, values[-1])
        if name(symbols[6], label) == KERNEL:
            entry = values[-1]
            # The new name goes at the end of a copy of the string table.
            struct.pack_into("<I", image, offset, sections[symbols[6]][5])
    for section in sections:
        if section[1] in (4, 9) and name(names, sections[section[7]][0]).startswith(".debug_"):
            for offset in range(section[4], section[4] + section[5], section[9]):
                place, kind, symbol = struct.unpack_from("<QII", image, offset)
                place += sections[section[7]][4]
                (addend,) = struct.unpack_from("<q", image, offset + 16 if section[1] == 4 else place)
                if kind == 2:
                    struct.pack_into("<Q", image, place, values[symbol] + addend)
    strings = sections[symbols[6]]
    longer = image[strings[4] : strings[4] + strings[5]] + kernel.encode() + b"\0"
    strings[4:6] = len(image), len(longer)
    HEADER.pack_into(image, table + 64 * symbols[6], *strings)
    return bytes(image + longer), entry


class Dump:
    def __init__(self, padding):
        self.body, self.headers, self.padding = bytearray(64), [], padding

    def section(self, kind, data, row=0, parent=0, index=0, name=0):
        self.headers.append(HEADER.pack(name, kind, 0, 0, len(self.body), len(data), parent, index, 1, row))
        self.body += data
        return len(self.headers)

    def table(self, kind, rows, parent=0, index=0):
        rows = [row + bytes(self.padding) for row in rows]
        return self.section(0x8000_0000 + kind, b"".join(rows), len(rows[0]), parent, index)

    def finish(self):
        self.section(3, b"\0Test GPU\0GA100\0sm_80\0", name=1)
        names = self.section(3, b"\0.strtab\0.shstrtab\0", name=9)
        large = names >= 0xFF00
        first = HEADER.pack(0, 0, 0, 0, 0, names + 1 if large else 0, names if large else 0, 0, 0, 0)
        counts = (0, 0xFFFF) if large else (names + 1, names)
        fields = (b"\x7fELF\2\1\1\x33\7", 4, 190, 1, 0, 0, len(self.body), 0, 64, 0, 0, 64, *counts)
        struct.pack_into("<16sHHIQQQIHHHHHH", self.body, 0, *fields)
        return bytes(self.body) + first + b"".join(self.headers)


def build(shape, sms, warps, padding, kernel=KERNEL):
    image, entry = load(CUBIN.read_bytes(), kernel)
    dump = Dump(padding)
    device = struct.pack("<3Q14I", 1, 10, 16, 0, 1, 0, sms, 64, 32, 255, 8, 8, 0, 16, 0, 0, 0)
    devices = dump.table(DEVICES, [device])
    contexts = dump.table(CONTEXTS, [struct.pack("<4Q2I", 1, 0, 0, 0, 0, 1)], devices)
    dump.section(0x8000_0000 + IMAGE, image, parent=dump.table(MODULES, [struct.pack("<Q", 2)], contexts))
    grid = struct.pack("<7Q16I", 5, 1, 3, entry, 2, 0, 0, 2, 0, 2, 16, sms, 1, 1, 32 * warps, 1, 1, 0, 1, 0, 0, 0, 0)
    dump.table(GRIDS, [grid], devices)
    rows = [struct.pack("<4IQ4I", sm, 0, 0, 0, 0, 0, 0, 0, 0) for sm in range(sms)]
    if shape == "exited":
        rows[-1] = struct.pack("<4IQ4I", sms - 1, 0, ILLEGAL_ADDRESS, 1, entry + FAULT, 0, 0, 0, 0)
    sm_table = dump.table(SMS, rows, devices)
    for sm in range(sms):
        blocks = dump.table(BLOCKS, [struct.pack("<Q8I", 5, sm, *[0] * 7)], sm_table, sm)
        faults = [shape == "fault" and (sm, warp) == (sms - 1, warps - 1) for warp in range(warps)]
        rows = [
            struct.pack("<Q8I", (entry + FAULT) * faulted, warp, 2**32 - 1, 2**32 - 1, 0, faulted, 0, 16, 0)
            for warp, faulted in enumerate(faults)
        ]
        warp_table = dump.table(WARPS, rows, blocks)
        for warp, faulted in enumerate(faults):
            exception = ILLEGAL_ADDRESS * faulted
            rows = [
                struct.pack("<2Q8I", entry + STOP, STOP, lane, 32 * warp + lane, 0, 0, exception, 0, 0, 0)
                for lane in range(32)
            ]
            lanes = dump.table(LANES, rows, warp_table, warp)
            for lane in range(32):
                dump.section(0x8000_0000 + REGS, bytes(64), 4, lanes, lane)
                dump.section(0x8000_0000 + PREDICATES, bytes(32), 4, lanes, lane)
    return dump.finish()


def from_environment(variable):
    """The file that the driver would use for this process."""
    return "%".join(part.replace("%p", str(os.getpid())) for part in os.environ[variable].split("%%"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=["fault", "exited", "running"])
    parser.add_argument("out", nargs="?", help="default: where CUDA_COREDUMP_FILE says")
    parser.add_argument("--kernel", default=KERNEL, help="another name for the kernel, as the linker would have it")
    parser.add_argument("--sms", type=int, default=3)
    parser.add_argument("--warps", type=int, default=2)
    parser.add_argument("--padding", type=int, default=0, help="bytes added to each row, as by a newer driver")
    parser.add_argument("--seconds", type=float, default=0, help="pause for this long in the middle of writing")
    parser.add_argument("--on-request", action="store_true", help="first wait for a write to CUDA_COREDUMP_PIPE")
    args = parser.parse_args()
    data = build(args.shape, args.sms, args.warps, args.padding, args.kernel)
    if args.on_request:
        os.mkfifo(from_environment("CUDA_COREDUMP_PIPE"))
        os.read(os.open(from_environment("CUDA_COREDUMP_PIPE"), os.O_RDWR), 1)
    with open(args.out or from_environment("CUDA_COREDUMP_FILE"), "wb", buffering=0) as out:
        out.write(data[: len(data) // 2])
        time.sleep(args.seconds)
        out.write(data[len(data) // 2 :])


if __name__ == "__main__":
    main()
