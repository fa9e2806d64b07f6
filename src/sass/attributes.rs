//! This file reads the attributes in a cubin's `.nv.info` sections. The constants are named as nvdisasm names them.

pub(super) const MAX_THREADS: u8 = 0x05;
pub(super) const PARAM_CBANK: u8 = 0x0a;
pub(super) const REQNTID: u8 = 0x10;
pub(super) const FRAME_SIZE: u8 = 0x11;
pub(super) const MIN_STACK_SIZE: u8 = 0x12;
pub(super) const KPARAM_INFO: u8 = 0x17;
pub(super) const MAXREG_COUNT: u8 = 0x1b;
pub(super) const REGCOUNT: u8 = 0x2f;
pub(super) const CUDA_API_VERSION: u8 = 0x37;
pub(super) const KPARAM_INFO_V2: u8 = 0x45;
pub(super) const NUM_BARRIERS: u8 = 0x4c;
pub(super) const TCGEN05_1CTA_USED: u8 = 0x51;
pub(super) const TCGEN05_2CTA_USED: u8 = 0x52;
pub(super) const ANNOTATIONS: u8 = 0x55;

pub(super) struct Attribute<'a> {
    pub name: u8,
    /// A small value stands in the entry itself.
    pub value: u16,
    data: &'a [u8],
}

impl Attribute<'_> {
    pub fn words(&self) -> Vec<u32> {
        self.data.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
    }
}

/// An entry is a format, a name and 16 bits, which in one format are the length of the data that follows.
pub(super) fn read(mut entries: &[u8]) -> Vec<Attribute<'_>> {
    const FORMAT_WITH_DATA: u8 = 4;

    let mut attributes = Vec::new();
    while let Some((&[format, name, low, high], rest)) = entries.split_first_chunk() {
        let value = u16::from_le_bytes([low, high]);
        let length = if format == FORMAT_WITH_DATA { value.into() } else { 0 };
        let Some((data, later_entries)) = rest.split_at_checked(length) else { break };
        attributes.push(Attribute { name, value, data });
        entries = later_entries;
    }
    attributes
}
