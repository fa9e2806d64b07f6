//! Memory as separate allocations, so far apart that an access beyond one never lands in the next.

use anyhow::{Context, Result, bail, ensure};

use super::program::{Space, Variable};
use super::value::Value;

/// An address is the number of its allocation, counted from 1, above an offset of this many bits.
const OFFSET_BITS: u32 = 23;
/// A generic address has the number of its window above this many bits.
const WINDOW_BITS: u32 = 40;
const WINDOWS: [Space; 4] = [Space::Global, Space::Const, Space::Shared, Space::Local];

pub fn to_generic(space: Space, address: u64) -> u64 {
    // Parameters lie among the local variables.
    let window = WINDOWS.iter().position(|&window| window == space).unwrap_or(3);
    // As on a GPU, a cast changes the low 32 bits too.
    address.wrapping_add(((window as u64) << WINDOW_BITS) + ((window as u64) << 20))
}

pub fn from_generic(address: u64) -> Result<(Space, u64)> {
    let space = *WINDOWS.get((address >> WINDOW_BITS) as usize).context("a generic address is out of bounds")?;
    Ok((space, address - to_generic(space, 0)))
}

pub struct Allocation {
    pub name: String,
    /// A byte that is `None` is poison.
    pub bytes: Vec<Option<u8>>,
    /// The allocation starts this far into its range of addresses, so that it is no better aligned than it asks to be.
    start: u64,
}

impl Allocation {
    pub fn new(name: &str, alignment: u64, bytes: Vec<Option<u8>>) -> Self {
        assert!(bytes.len() < 1 << (OFFSET_BITS - 1), "`{name}` is too large for the interpreter");
        Self { name: name.to_owned(), bytes, start: alignment }
    }

    pub fn poisoned(variable: &Variable) -> Self {
        Self::new(&variable.name, variable.alignment, vec![None; variable.bytes.unwrap_or(0)])
    }
}

/// A place is a range of bytes that has been checked to lie inside an allocation.
#[derive(Clone, Copy)]
pub struct Place {
    pub allocation: usize,
    pub offset: usize,
    pub size: usize,
}

#[derive(Default)]
pub struct Memory(pub Vec<Allocation>);

impl Memory {
    /// Adds an allocation, and returns its address.
    pub fn add(&mut self, allocation: Allocation) -> u64 {
        self.0.push(allocation);
        self.address_of(self.0.len() - 1)
    }

    pub fn address_of(&self, allocation: usize) -> u64 {
        ((allocation as u64 + 1) << OFFSET_BITS) + self.0[allocation].start
    }

    pub fn place(&self, address: u64, size: usize) -> Result<Place> {
        let allocation = ((address >> OFFSET_BITS) as usize).wrapping_sub(1);
        let Some(Allocation { name, bytes, .. }) = self.0.get(allocation) else {
            bail!("the address {address:#x} is out of bounds of everything");
        };
        let offset = address as i64 - self.address_of(allocation) as i64;
        let is_inside = offset >= 0 && offset as usize + size <= bytes.len();
        ensure!(is_inside, "{size} bytes at {offset} are out of bounds of `{name}`, which has {}", bytes.len());
        ensure!(address.is_multiple_of(size as u64), "{size} bytes at {offset} in `{name}` are misaligned");
        Ok(Place { allocation, offset: offset as usize, size })
    }

    pub fn load(&self, place: Place) -> Value {
        Value::from_bytes(&self.0[place.allocation].bytes[place.offset..][..place.size])
    }

    pub fn store(&mut self, place: Place, value: Value) {
        for (index, byte) in self.0[place.allocation].bytes[place.offset..][..place.size].iter_mut().enumerate() {
            let is_defined = (value.poison >> (8 * index)) as u8 == 0;
            *byte = is_defined.then_some((value.bits >> (8 * index)) as u8);
        }
    }
}
