//! Proves that the written module is the original with some arrays at other addresses.

use rustc_hash::FxHashMap;

use crate::Error;
use crate::code::Instr;
use crate::code::ptx::spelling;
use crate::overlay::module::Module;
use crate::ptx;

/// The claim that an array now lies in a pool.
#[derive(Clone, Debug)]
pub(crate) struct Home {
    pub array: String,
    pub pool: String,
    pub offset: u64,
}

pub(super) type Homes<'a> = FxHashMap<&'a str, &'a Home>;

/// Returns the bytes of each moved array, in the order of `claims`.
///
/// `follows` tells whether a function, by its index, has to follow an array to its home. Otherwise it must not.
pub(super) fn check(
    before: Module<'_>,
    after: Module<'_>,
    claims: &[Home],
    follows: impl Fn(usize, &str) -> bool,
) -> Result<Vec<u64>, Error> {
    let declared = |module: Module<'_>| -> FxHashMap<String, _> {
        let arrays = module.info.shared.iter().filter(|array| !array.external);
        arrays.map(|array| (array.name.clone(), (array.bytes, array.align))).collect()
    };
    let (old, new) = (declared(before), declared(after));
    let mut sizes = Vec::new();
    for Home { array, pool, offset } in claims {
        let (Some(&(bytes, align)), Some(&(pool_bytes, pool_align))) = (old.get(array), new.get(pool)) else {
            return Err(Error::refused(format!("`{array}` or `{pool}` is not a static array")));
        };
        if before.info.names.contains(pool) || before.mentioned.contains(array) {
            return Err(Error::refused(format!("`{array}` or `{pool}` is named where no address is followed")));
        }
        if offset.saturating_add(bytes) > pool_bytes || offset % align != 0 || pool_align % align != 0 {
            return Err(Error::refused(format!("`{array}` does not lie aligned inside `{pool}`")));
        }
        sizes.push(bytes);
    }

    let homes: Homes<'_> = claims.iter().map(|home| (home.array.as_str(), home)).collect();
    if homes.len() != claims.len() || before.functions.len() != after.functions.len() {
        return Err(Error::refused("the module has other arrays or functions than is claimed"));
    }
    for (function, (old, new)) in before.functions.iter().zip(after.functions).enumerate() {
        if old.cfg.successors != new.cfg.successors || old.instrs().count() != new.instrs().count() {
            return Err(Error::refused(format!("`{}` has other instructions or edges than before", old.name)));
        }
        for (old, new) in old.instrs().zip(new.instrs()) {
            let moved = old.names().filter(|name| follows(function, name));
            let homes: Homes<'_> = moved.filter_map(|name| Some((name, *homes.get(name)?))).collect();
            let is_same = old.text == new.text && homes.is_empty();
            if old.id != new.id
                || old.uses != new.uses
                || old.defs != new.defs
                || !(is_same || words(old, &homes) == words(new, &Homes::default()))
            {
                return Err(Error::refused(format!(
                    "`{new}` is not `{old}` with its arrays where they are claimed to lie"
                )));
            }
        }
    }
    Ok(sizes)
}

/// Returns the instruction's words, each with the numbers that are added to it. A moved array counts as its home.
fn words<'a>(instr: &'a Instr, homes: &Homes<'a>) -> Vec<(&'a str, u64)> {
    let mut words = Vec::new();
    let mut rest: &[&str] = &ptx::tokens(&instr.text).map(|token| token.text).collect::<Vec<_>>();
    while let [word, later @ ..] = rest {
        let home = instr.names().filter(|name| spelling(name) == *word).find_map(|name| homes.get(name));
        let (name, mut sum) = home.map_or((*word, 0), |home| (home.pool.as_str(), home.offset));
        rest = later;
        while let ["+", number, later @ ..] = rest
            && let Some(number) = ptx::integer(number)
        {
            sum = sum.wrapping_add(number);
            rest = later;
        }
        words.push((name, sum));
    }
    words
}
