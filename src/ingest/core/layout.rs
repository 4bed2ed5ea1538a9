//! The numbers of the dump format, from `cudacoredump.h` and `cudadebugger.h`.
//!
//! Each module is a table's row, and its constants are the byte offsets of the fields that we read.

/// Section types, as offsets from `SHT_LOUSER`.
pub mod section {
    pub const FIRST_TYPE: u32 = 0x8000_0000;
    pub const CUBIN: u32 = 7;
    pub const DEVICES: u32 = 9;
    pub const SMS: u32 = 11;
    pub const GRIDS: u32 = 12;
    pub const BLOCKS: u32 = 13;
    pub const WARPS: u32 = 14;
    pub const LANES: u32 = 15;
    /// A full GPU has close to a million sections of other types.
    pub const READ: [u32; 7] = [CUBIN, DEVICES, SMS, GRIDS, BLOCKS, WARPS, LANES];
}

/// The start of the ELF header.
pub mod header {
    pub const LENGTH: usize = 20;
    pub const TYPE: usize = 16;
    pub const MACHINE: usize = 18;
    pub const TYPE_CORE: u8 = 4;
    pub const MACHINE_CUDA: [u8; 2] = [190, 0];
}

/// `CudbgGridTableEntry`
pub mod grid {
    pub const ID: usize = 0;
    pub const FUNCTION_ENTRY: usize = 24;
    pub const GRID_DIM: usize = 72;
    pub const BLOCK_DIM: usize = 84;
}

/// `CudbgSmTableEntry`
pub mod sm {
    pub const EXCEPTION: usize = 8;
    pub const ERROR_PC_VALID: usize = 12;
    pub const ERROR_PC: usize = 16;
}

/// `CudbgCTATableEntry`
pub mod block {
    pub const GRID_ID: usize = 0;
    pub const INDEX: usize = 8;
}

/// `CudbgWarpTableEntry`
pub mod warp {
    pub const ERROR_PC: usize = 0;
    pub const ERROR_PC_VALID: usize = 24;
}

/// `CudbgThreadTableEntry`
pub mod lane {
    pub const PC: usize = 0;
    pub const THREAD_INDEX: usize = 20;
    pub const EXCEPTION: usize = 32;
}

pub const WARP_ASSERT: u32 = 12;

/// The names of `CUDBGException_t`, by number.
pub fn exception_name(number: u32) -> String {
    let name = match number {
        4 => "Warp Illegal Instruction",
        5 => "Warp Out-of-range Address",
        6 => "Warp Misaligned Address",
        7 => "Warp Invalid Address Space",
        8 => "Warp Invalid PC",
        9 => "Warp Hardware Stack Overflow",
        10 => "Device Illegal Address",
        WARP_ASSERT => "Warp Assert",
        14 => "Warp Illegal Address",
        17 => "Cluster Out-of-range Address",
        18 | 34 => "Cluster Target Block Not Present",
        19 => "Warp Stack Canary",
        20 => "Warp Tensor Memory Access Check",
        21 => "Warp Tensor Memory Leak",
        23 => "Warp Misaligned PC",
        26 | 27 => "Warp Illegal Instruction Encoding or Parameter",
        30 => "Warp MMU Fault",
        35 => "Warp User Stack Overflow",
        other => return format!("GPU exception {other}"),
    };
    name.into()
}
