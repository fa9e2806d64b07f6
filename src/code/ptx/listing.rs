//! What a listing shows for each instruction of a PTX function.

use super::body::ItemKind;
use super::decode::Decoded;
use crate::Error;
use crate::code::function::{Code, Printed};
use crate::ptx::{self, Locs};

/// The instructions of a function, in the order of the model.
pub(crate) struct Listed<'a> {
    pub code: Code,
    pub printed: Vec<Printed>,
    /// The index of each instruction's directive in `locs`.
    pub loc_indices: Vec<Option<usize>>,
    pub locs: Locs<'a>,
}

pub(crate) fn listed(function: &ptx::Function) -> Result<Listed<'_>, Error> {
    let decoded = Decoded::new(function)?;
    let mut printed = Vec::new();
    let mut loc_indices = Vec::new();
    let mut label = None;
    for (block, sites) in decoded.site_indices().into_iter_enumerated() {
        if let Some(first) = decoded.items[decoded.extents[block].items.clone()].first()
            && let ItemKind::Label(name) = first.kind
            && block != Code::ENTRY
        {
            label = Some(name.to_owned());
        }

        for (instr, site) in decoded.code.blocks[block].instrs.iter().zip(sites) {
            let text = instr.text.split_whitespace().collect::<Vec<_>>().join(" ");
            printed.push(Printed::of_assembly(label.take(), text));
            loc_indices.push(site.and_then(|site| decoded.sites[site].loc));
        }
    }
    Ok(Listed { code: decoded.code, printed, loc_indices, locs: decoded.locs })
}
