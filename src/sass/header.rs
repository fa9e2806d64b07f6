//! This file reads what a cubin says of itself: its GPU, and how it was built.

use object::{Object, ObjectSection};

use super::{attributes, number, text_at};

#[derive(Clone, Debug, Default)]
pub(crate) struct Header {
    /// The number in the GPU's name.
    pub architecture: u32,
    /// The code runs on that architecture alone, as `sm_90a` does.
    pub is_specific: bool,
    /// The number in the target of the PTX that it was assembled from.
    pub virtual_architecture: Option<u32>,
    /// The release of CUDA, as 126 for 12.6.
    pub release: Option<u32>,
    /// Newer releases record the flags that ptxas was given.
    pub ptxas_flags: Option<String>,
}

/// A note's own data follows three numbers and the name `NVIDIA Corp`.
const NOTE_DATA: usize = 24;

impl Header {
    pub(super) fn read(bytes: &[u8], file: &object::File<'_>) -> Self {
        const ABI_VERSION_OFFSET: usize = 8;
        const FLAGS_OFFSET: usize = 48;
        const SPECIFIC_ARCHITECTURE: u8 = 9;

        let section = |name| file.section_by_name(name).and_then(|section| section.data().ok()).unwrap_or_default();
        let flags = number::<4>(bytes, FLAGS_OFFSET).unwrap_or(0) as u32;
        let mut header = Self { ptxas_flags: recorded_flags(section(".note.nv.tkinfo")), ..Self::default() };

        // The flags were laid out anew for Blackwell, and CUDA 13 uses that layout for every GPU.
        if number::<1>(bytes, ABI_VERSION_OFFSET) < Some(8) {
            header.architecture = flags & 0xff;
            header.is_specific = flags & 0x800 != 0;
            header.virtual_architecture = Some(flags >> 16 & 0xff);
        } else {
            let compatibility = attributes::read(section(".nv.compat"));
            let is_marked = compatibility.iter().any(|entry| entry.name == SPECIFIC_ARCHITECTURE && entry.value == 1);
            header.architecture = flags >> 8 & 0xff;
            header.is_specific = flags & 0x8 != 0 || is_marked;

            let note = section(".note.nv.cuinfo");
            header.virtual_architecture = number::<2>(note, NOTE_DATA + 2).map(|number| number as u32);
            header.release = number::<4>(note, NOTE_DATA + 4).map(|number| number as u32);
        }
        header
    }

    pub fn gpu(&self) -> String {
        format!("sm_{}{}", self.architecture, if self.is_specific { "a" } else { "" })
    }

    /// Returns whether ptxas would have marked any spill. It has done so since CUDA 12.6.
    pub fn marks_spills(&self) -> bool {
        self.release >= Some(126)
    }
}

/// The note has a version and the places of five strings, of which the second names the tool and the last its flags.
fn recorded_flags(note: &[u8]) -> Option<String> {
    let strings = note.get(NOTE_DATA + 24..)?;
    let tool = text_at(strings, number::<4>(note, NOTE_DATA + 8)?)?;
    if tool != "ptxas" {
        return None;
    }
    text_at(strings, number::<4>(note, NOTE_DATA + 20)?)
}
